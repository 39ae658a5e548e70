"""ResNet-18 (He et al., 2016, arXiv:1512.03385)."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from cljax import checks
from cljax.models._images import convolve, max_pool
from cljax.models._networks import Dense

STATISTICS = ("running", "batch", "frozen")


def resnet18(
    num_classes: int, filters: int = 64, *, stem: str = "cifar", statistics: str = "running"
) -> nn.Sequential:
    """A stem, four stages of two residual blocks, a global mean and a dense head.

    It takes images of any size. Their features have 8 × `filters` entries.

    Args:
      num_classes: The number of outputs.
      filters: The first stage's channels: 64 for the full network, 20 for the reduced one.
      stem: "cifar" is a 3 × 3 convolution. "imagenet" is a 7 × 7 one and a max pool, which shrink
        the image four times, and it takes a grey image as three equal channels.
      statistics: What batch normalisation divides by. "running": the batch's in training, and
        their running mean otherwise. "batch": always the batch's, so a prediction depends on the
        other examples. "frozen": always the stored ones, which never change. The parameters and
        the state are alike in all three, so one can be evaluated as another.
    """
    checks.count("num_classes", num_classes)
    checks.count("filters", filters)
    checks.choice("stem", stem, ("cifar", "imagenet"))
    checks.choice("statistics", statistics, STATISTICS)
    layers: list[Any] = [_Stem(filters, stem == "imagenet", statistics)]
    for i in range(4):
        layers += [_Stage(filters * 2**i, 2 if i else 1, statistics), nn.relu]
    return nn.Sequential([*layers, _mean, Dense(num_classes, "uniform")])


class _Normalized(nn.Module):
    """A convolution with no bias, and its batch normalisation."""

    features: int
    side: int
    stride: int
    statistics: str

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        init = nn.initializers.variance_scaling(2, "fan_out", "normal")
        shape = self.side, self.side, x.shape[-1], self.features
        x = convolve(x, self.param("kernel", init, shape, jnp.float32), self.stride)
        return _BatchNorm(self.statistics, name="norm")(x, train)


class _BatchNorm(nn.Module):
    """flax's own cannot use the batch's statistics without moving the running ones."""

    statistics: str

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        shape = x.shape[-1:]
        scale = self.param("scale", nn.initializers.ones, shape, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, shape, jnp.float32)
        stored = [
            self.variable("batch_stats", name, fill, shape, jnp.float32)
            for name, fill in (("mean", jnp.zeros), ("var", jnp.ones))
        ]
        learns = train and self.statistics != "frozen"
        mean, variance = (running.value for running in stored)
        dtype, x = x.dtype, x.astype(jnp.promote_types(x.dtype, jnp.float32))
        if learns or self.statistics == "batch":
            mean, variance = x.mean((0, 1, 2)), x.var((0, 1, 2))
        for running, now in zip(stored, (mean, variance), strict=True) if learns else ():
            running.value = 0.9 * running.value + 0.1 * now
        factor = scale * jax.lax.rsqrt(variance + 1e-5)
        shift = bias - mean * factor
        return (x * factor[None, None, None] + shift[None, None, None]).astype(dtype)


class _Stem(nn.Module):
    features: int
    shrinks: bool
    statistics: str

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        if not self.shrinks:
            return nn.relu(_Normalized(self.features, 3, 1, self.statistics, name="conv")(x, train))
        x = jnp.repeat(x, 3, -1) if x.shape[-1] == 1 else x
        x = _Normalized(self.features, 7, 2, self.statistics, name="conv")(x, train)
        return nn.relu(max_pool(x))


class _Stage(nn.Module):
    """Two blocks, less the last ReLU."""

    features: int
    stride: int
    statistics: str

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        def conv(name: str, x: jax.Array, side: int = 3, stride: int = 1) -> jax.Array:
            return _Normalized(self.features, side, stride, self.statistics, name=name)(x, train)

        shortcut = x if self.stride == 1 else conv("shortcut", x, 1, self.stride)
        x = nn.relu(shortcut + conv("conv_1", nn.relu(conv("conv_0", x, stride=self.stride))))
        return x + conv("conv_3", nn.relu(conv("conv_2", x)))


def _mean(x: jax.Array) -> jax.Array:
    return x.mean((1, 2))
