"""Flax Linen layers, composed from the functional core."""

from capsjax.layers.bank import CapsuleBank, Encoded
from capsjax.layers.conv import Conv, Stem
from capsjax.layers.decoder import Decoder, mask_capsules
from capsjax.layers.fields import Fields
from capsjax.layers.interests import InterestCapsules
from capsjax.layers.oriented import Oriented, OrientedCapsules, PoseCapsules, PoseDecoder
from capsjax.layers.primary import PrimaryCapsules
from capsjax.layers.routed import RoutedCapsules
from capsjax.layers.routers import (
    AttentionRouter,
    DynamicRouter,
    EMRouter,
    FunctionRouter,
    InvertedRouter,
    Router,
    UniformRouter,
)
from capsjax.layers.rules import ROUTERS, make_router, register_rule
from capsjax.layers.shared import GridCapsules, SetCapsules
from capsjax.layers.usual_pose import UsualPose
from capsjax.layers.windowed import ConvCapsules, TransposedConvCapsules

__all__ = [
    "ROUTERS",
    "AttentionRouter",
    "CapsuleBank",
    "Conv",
    "ConvCapsules",
    "Decoder",
    "DynamicRouter",
    "EMRouter",
    "Encoded",
    "Fields",
    "FunctionRouter",
    "GridCapsules",
    "InterestCapsules",
    "InvertedRouter",
    "Oriented",
    "OrientedCapsules",
    "PoseCapsules",
    "PoseDecoder",
    "PrimaryCapsules",
    "RoutedCapsules",
    "Router",
    "SetCapsules",
    "Stem",
    "TransposedConvCapsules",
    "UniformRouter",
    "UsualPose",
    "make_router",
    "mask_capsules",
    "register_rule",
]
