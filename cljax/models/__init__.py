"""Networks, and the one interface through which methods use any of them."""

from cljax.models._adapters import from_function
from cljax.models._decoder import decoder
from cljax.models._equinox import from_equinox, to_equinox
from cljax.models._export import export
from cljax.models._features import pretrained_features
from cljax.models._frozen import with_frozen
from cljax.models._linen import from_linen
from cljax.models._lora import with_lora
from cljax.models._model import Layer, Model, Output
from cljax.models._networks import convnet, identity, mlp
from cljax.models._nnx import from_nnx, to_nnx
from cljax.models._preprocessing import pretrained_preprocessing
from cljax.models._pretrained_decoder import pretrained_decoder, pretrained_tokenizer
from cljax.models._pretrained_resnet import pretrained_resnet18
from cljax.models._pretrained_vit import pretrained_vit
from cljax.models._resnet import resnet18

__all__ = [
    "Layer",
    "Model",
    "Output",
    "convnet",
    "decoder",
    "export",
    "from_equinox",
    "from_function",
    "from_linen",
    "from_nnx",
    "identity",
    "mlp",
    "pretrained_decoder",
    "pretrained_features",
    "pretrained_preprocessing",
    "pretrained_resnet18",
    "pretrained_tokenizer",
    "pretrained_vit",
    "resnet18",
    "to_equinox",
    "to_nnx",
    "with_frozen",
    "with_lora",
]
