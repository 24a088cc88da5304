"""The C++ kernels for a CPU, and the one place that binds any kernel to JAX."""

from capsjax.native.batches import Split
from capsjax.native.binding import applies, call, operation, total
from capsjax.native.library import Status, status

__all__ = ["Split", "Status", "applies", "call", "operation", "status", "total"]
