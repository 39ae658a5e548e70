"""Networks, and the one interface through which methods use any of them."""

from cljax.models._adapters import from_function, from_linen, from_nnx
from cljax.models._model import Layer, Model, Output
from cljax.models._networks import convnet, identity, mlp

__all__ = [
    "Layer",
    "Model",
    "Output",
    "convnet",
    "from_function",
    "from_linen",
    "from_nnx",
    "identity",
    "mlp",
]
