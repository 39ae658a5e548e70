"""Aliases for annotations.

`PyTree` is any nest of arrays, `Params` a model's weights, and `Scalar` a number or a tracer.
"""

from typing import Any, TypeAlias

__all__ = ["Params", "PyTree", "Scalar"]

PyTree: TypeAlias = Any
Params: TypeAlias = Any
Scalar: TypeAlias = Any
