"""Routing between capsules, as pure JAX functions.

Axes: `I` input capsules, `J` output capsules, `D` and `E` their sizes, `...` any batch axes.
"""

from capsjax.routing.attention import attention_routing
from capsjax.routing.consensus import consensus_routing, separate_objects
from capsjax.routing.diagnostics import coupling_entropy, coupling_variation, dead_capsules
from capsjax.routing.dynamic import dynamic_routing
from capsjax.routing.em import em_routing
from capsjax.routing.equilibrium import equilibrium_routing
from capsjax.routing.fused import fused_dynamic_routing
from capsjax.routing.implicit import Votes, votes_of
from capsjax.routing.inverted import inverted_routing
from capsjax.routing.operations import Attended, agree, attend, distances, moments, pool
from capsjax.routing.segments import segment_routing
from capsjax.routing.sets import cluster, iterated_pooling
from capsjax.routing.trace import Trace, trace_dynamic_routing, trace_routing
from capsjax.routing.transposed import TransposedWindows
from capsjax.routing.uniform import uniform_routing
from capsjax.routing.votes import Routed, add_coordinates, compute_matrix_votes, compute_votes
from capsjax.routing.windows import Windows

__all__ = [
    "Attended",
    "Routed",
    "Trace",
    "TransposedWindows",
    "Votes",
    "Windows",
    "add_coordinates",
    "agree",
    "attend",
    "attention_routing",
    "cluster",
    "compute_matrix_votes",
    "compute_votes",
    "consensus_routing",
    "coupling_entropy",
    "coupling_variation",
    "dead_capsules",
    "distances",
    "dynamic_routing",
    "em_routing",
    "equilibrium_routing",
    "fused_dynamic_routing",
    "inverted_routing",
    "iterated_pooling",
    "moments",
    "pool",
    "segment_routing",
    "separate_objects",
    "trace_dynamic_routing",
    "trace_routing",
    "uniform_routing",
    "votes_of",
]
