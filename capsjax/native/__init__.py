"""The C++ kernels for a CPU, and the one place that binds them to JAX."""

from capsjax.native.binding import applies, call, operation, total
from capsjax.native.library import Status, status

__all__ = ["Status", "applies", "call", "operation", "status", "total"]
