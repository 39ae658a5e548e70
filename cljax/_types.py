"""Type aliases."""

from typing import Any, TypeAlias

PyTree: TypeAlias = Any
Params: TypeAlias = Any
Scalar: TypeAlias = Any  # a Python number, or an array that may be traced
