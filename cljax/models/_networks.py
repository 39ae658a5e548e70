"""The built-in networks."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from cljax import checks
from cljax._errors import InputError
from cljax.models._adapters import from_function
from cljax.models._images import convolve, halve
from cljax.models._model import Model

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "relu": nn.relu,
    "softplus": nn.softplus,
    "tanh": nn.tanh,
    "gelu": nn.gelu,
}


def mlp(
    num_classes: int,
    hidden: Sequence[int] = (100, 100),
    *,
    activation: str = "relu",
    init: str = "he",
    dropout: float = 0.0,
) -> nn.Sequential:
    """A multi-layer perceptron: dense layers on the flattened input.

    Args:
      num_classes: The number of outputs.
      hidden: The width of each hidden layer.
      activation: "relu", "softplus", "tanh" or "gelu".
      init: "he" draws weights from N(0, 2 / fan_in), and "uniform" from ±1/√fan_in, as PyTorch
        does. Biases are uniform in ±1/√fan_in in both.
      dropout: The share of each hidden layer's units that a training pass leaves out.
    """
    _check(num_classes, hidden, activation, init)
    checks.number("dropout", dropout, most=0.99)
    layers: list[Any] = [_flatten]
    for width in hidden:
        layers += [Dense(width, init), ACTIVATIONS[activation]]
        layers += [nn.Dropout(dropout)] if dropout else []
    return nn.Sequential([*layers, Dense(num_classes, init)])


def convnet(
    num_classes: int,
    hidden: Sequence[int] = (128,),
    channels: Sequence[int] = (16, 32),
    *,
    activation: str = "relu",
    init: str = "he",
    batch_norm: bool = False,
    dropout: float = 0.0,
) -> nn.Sequential:
    """A 3 × 3 convolution and a 2 × 2 max pool for each of `channels`, then an `mlp`.

    `batch_norm` normalises each convolution's output, with running statistics of momentum 0.9.
    """
    checks.flag("batch_norm", batch_norm)
    _check(num_classes, channels, activation, init)
    layers: list[Any] = []
    for width in channels:
        norm = [nn.BatchNorm(momentum=0.9)] if batch_norm else []
        layers += [_Conv(width, init), *norm, ACTIVATIONS[activation], _pool]
    dense = mlp(num_classes, hidden, activation=activation, init=init, dropout=dropout)
    return nn.Sequential([*layers, *dense.layers])


def identity(num_classes: int) -> Model:
    """No network: the features are the flattened input, for a read-out such as `slda`."""

    def apply(params: Any, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        features = _flatten(x) * 1.0
        return jnp.zeros((len(x), num_classes), features.dtype), features

    return from_function(lambda key: {}, apply)


def _check(num_classes: int, widths: Sequence[int], activation: str, init: str) -> None:
    checks.count("num_classes", num_classes)
    for width in widths:
        checks.count("A layer's width", width)
    checks.choice("activation", activation, ACTIVATIONS)
    checks.choice("init", init, ("he", "uniform"))


class _Weighted(nn.Module):
    """flax's own layers cannot scale a bias by the fan-in, as the papers' networks do."""

    features: int
    scheme: str

    def weights(self, *fan: int) -> tuple[jax.Array, jax.Array]:
        bound = math.prod(fan) ** -0.5

        def uniform(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
            return jax.random.uniform(key, shape, jnp.float32, -bound, bound)

        def he(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
            return math.sqrt(2) * bound * jax.random.normal(key, shape, jnp.float32)

        kernel = self.param("kernel", he if self.scheme == "he" else uniform, (*fan, self.features))
        return kernel, self.param("bias", uniform, (self.features,))


class Dense(_Weighted):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel, bias = self.weights(x.shape[-1])
        return x @ kernel + bias[None]


class _Conv(_Weighted):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel, bias = self.weights(3, 3, x.shape[-1])
        return convolve(x, kernel) + bias[None, None, None]


def _pool(x: jax.Array) -> jax.Array:
    height, width = x.shape[1:3]
    if min(height, width) < 2:
        raise InputError("The images are too small for this many convolutions.")
    return halve(x[:, : height // 2 * 2, : width // 2 * 2])


def _flatten(x: jax.Array) -> jax.Array:
    return x.reshape(len(x), -1)
