"""Whole networks, and the registry in which a run finds them by name."""

from capsjax.models.autoencoder import AutoencoderConfig, TransformingAutoencoder
from capsjax.models.building import WithDecoder, WithRouting, register_model
from capsjax.models.capsnet import CapsNet
from capsjax.models.classification import Classification
from capsjax.models.convnet import ConvNet
from capsjax.models.deep import DeepCapsNet, DeepConvNet
from capsjax.models.dinov2 import DinoCapsules, DinoPooled
from capsjax.models.efficient import EfficientCapsNet
from capsjax.models.equivariant import EquivariantCapsNet, PooledParts
from capsjax.models.matrix import MatrixCapsNet
from capsjax.models.minilm import MiniLmCapsules, MiniLmPooled
from capsjax.models.network import MODELS, ModelSpec, NetworkConfig, build_model
from capsjax.models.resnet import ResNetCapsules, ResNetPooled
from capsjax.models.table import TableCapsNet, TableMlp
from capsjax.models.text import TextCapsNet, TextConvNet
from capsjax.models.unet import CapsUNet, UNet

__all__ = [
    "MODELS",
    "AutoencoderConfig",
    "CapsNet",
    "CapsUNet",
    "Classification",
    "ConvNet",
    "DeepCapsNet",
    "DeepConvNet",
    "DinoCapsules",
    "DinoPooled",
    "EfficientCapsNet",
    "EquivariantCapsNet",
    "MatrixCapsNet",
    "MiniLmCapsules",
    "MiniLmPooled",
    "ModelSpec",
    "NetworkConfig",
    "PooledParts",
    "ResNetCapsules",
    "ResNetPooled",
    "TableCapsNet",
    "TableMlp",
    "TextCapsNet",
    "TextConvNet",
    "TransformingAutoencoder",
    "UNet",
    "WithDecoder",
    "WithRouting",
    "build_model",
    "register_model",
]
