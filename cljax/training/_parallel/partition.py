"""Says how a state is cut over a mesh: each parameter by its path, and the rest alike."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

from cljax._devices import DATA_AXIS, MODEL_AXIS, data_axis
from cljax._errors import InputError
from cljax._trees import Path, leaves_by_path, path_of
from cljax.methods import State
from cljax.training._parallel.mesh import spelled
from cljax.typing import PyTree

Rules: TypeAlias = Mapping[str, P] | Sequence[tuple[str, P]]
Axes: TypeAlias = tuple[tuple[str, ...], ...]  # of the mesh, for each axis of an array

_BOTH = DATA_AXIS, MODEL_AXIS
_WIDENS, _NARROWS = "(query|key|value|gate|expand)/kernel$", "(output|contract)/kernel$"
# A block's heads and hidden units are divided, as in Megatron-LM (arXiv:1909.08053). A vocabulary
# is not, since losses take it in chunks.
_BUILT_IN = {
    rf"(^|/)blocks/{_WIDENS}": P(None, DATA_AXIS, MODEL_AXIS),
    rf"(^|/)blocks/{_NARROWS}": P(None, MODEL_AXIS, DATA_AXIS),
    r"(^|/)blocks/\w+/(scale|bias)$": P(None, None),
    rf"(^|/)block_\d+/{_WIDENS}": P(DATA_AXIS, MODEL_AXIS),
    rf"(^|/)block_\d+/{_NARROWS}": P(MODEL_AXIS, DATA_AXIS),
    r"^embedding/table$": P(None, _BOTH[::-1]),
    r"^head/kernel$": P(_BOTH[::-1], None),
}


class Partition:
    """The user's `rules` come first, then the built-in models', and then `_by_shape`.

    Unless it `divides`, every array is whole on every device.
    """

    def __init__(self, mesh: Mesh, rules: Rules = (), divides: bool = True) -> None:
        self.mesh, self.divides, self._rules = mesh, divides, _checked(rules)
        self._names = {DATA_AXIS: data_axis(mesh), MODEL_AXIS: MODEL_AXIS}

    def specs(self, state: PyTree) -> PyTree:
        """An array follows the parameter in whose path its own ends, and whose shape it ends in."""
        params = self._of_params(state)

        def spec(keys: tuple[Any, ...], x: Any) -> P:
            path, shape = path_of(keys), np.shape(x)
            for own, axes in (params[path[i:]] for i in range(len(path) + 1) if path[i:] in params):
                if (more := len(shape) - len(own)) >= 0 and shape[more:] == own:
                    return _spec(((),) * more + axes)
            return _spec(self._by_shape(x, apart=False))

        return jax.tree.map_with_path(spec if self.divides else lambda *_: P(), state)

    def spec_like(self, x: Any, state: PyTree) -> P:
        """Guesses where a constant goes from which `init` makes a parameter of its shape."""
        path = getattr(x, "path", ())
        alike = {p: axes for p, (shape, axes) in self._of_params(state).items() if shape == x.shape}
        if not alike or not self.divides:
            return P()
        return _spec(alike[max(alike, key=lambda own: own[len(own) - len(path) :] == path)])

    def check(self, state: PyTree) -> None:
        """Refuses a rule that cannot hold or that nothing matches, and an axis that cannot cut."""
        params = self._of_params(state)
        names = ["/".join(path) for path in params]
        for pattern, _ in self._rules:
            if not any(re.search(pattern, name) for name in names):
                some = ", ".join(names[:3])
                raise InputError(f"The partition {pattern!r} matches no parameter, such as {some}.")
        if not params or self._shards((MODEL_AXIS,)) == 1:
            return
        path, (shape, _) = max(params.items(), key=lambda item: math.prod(item[1][0]))
        is_cut = any(MODEL_AXIS in names for names in params[path][1])
        if not is_cut and not any(re.search(own, "/".join(path)) for own, _ in self._rules):
            raise self._misfit(path, shape, f"{MODEL_AXIS} divides none of its axes")

    def _of_params(self, state: PyTree) -> dict[Path, tuple[tuple[int, ...], Axes]]:
        trees = [state]
        if isinstance(state, State):
            trees = [state.params, state.frozen[0] if state.frozen else {}]
        params = {path: x for tree in trees for path, x in leaves_by_path(tree).items()}
        return {path: (np.shape(x), self._by_path(path, x)) for path, x in params.items()}

    def _by_path(self, path: Path, x: Any) -> Axes:
        name, shape = "/".join(path), np.shape(x)
        for pattern, spec in self._rules:
            if re.search(pattern, name):
                if len(spec) > len(shape):
                    raise self._misfit(path, shape, f"the rule {pattern!r} has {len(spec)} axes")
                return self._fitting(path, shape, self._on_mesh(spec, len(shape), _BOTH))
        for pattern, spec in _BUILT_IN.items():
            if re.search(pattern, name) and len(spec) == len(shape):
                self._fitting(path, shape, self._on_mesh(spec, len(shape), [MODEL_AXIS]))
                axes = self._on_mesh(spec, len(shape), _BOTH)
                if not any(n % self._shards(own) for n, own in zip(shape, axes, strict=True)):
                    return axes
        return self._by_shape(x)

    def _by_shape(self, x: Any, apart: bool = True) -> Axes:
        """Cuts a matrix or larger array of floats along its longest axis that can be divided.

        If `apart`, the mesh's second axis takes another of the array's where it can.
        """
        shape = np.shape(x)
        axes: list[tuple[str, ...]] = [()] * len(shape)
        if len(shape) < 2 or not jnp.issubdtype(x.dtype, jnp.floating):
            return tuple(axes)
        for name in self._on_mesh(P(_BOTH[::-1]), 1, _BOTH)[0]:
            even = [i for i, n in enumerate(shape) if n % self._shards((name, *axes[i])) == 0]
            if even:
                best = max(even, key=lambda i: (apart and not axes[i], shape[i]))
                axes[best] = (name, *axes[best])
        return tuple(axes)

    def _on_mesh(self, spec: P, rank: int, among: Sequence[str]) -> Axes:
        """Leaves out the axes that the mesh lacks, or that have one device."""

        def own(entry: Any) -> tuple[str, ...]:
            names = (self._names[name] for name in _names_in(entry) if name in among)
            return tuple(name for name in names if name and self._shards((name,)) > 1)

        return *map(own, spec), *[()] * (rank - len(spec))

    def _fitting(self, path: Path, shape: tuple[int, ...], axes: Axes) -> Axes:
        for size, names in zip(shape, axes, strict=True):
            if size % (shards := self._shards(names)):
                why = f"{' × '.join(names)} would cut {size} into {shards}"
                raise self._misfit(path, shape, why)
        return axes

    def _shards(self, names: tuple[str, ...]) -> int:
        return math.prod(self.mesh.shape.get(name, 1) for name in names)

    def _misfit(self, path: Path, shape: tuple[int, ...], why: str) -> InputError:
        return InputError(
            f"The mesh {spelled(self.mesh.shape)} does not fit {'/'.join(path)}, of shape {shape}: "
            f"{why}. Choose other sizes, or another partition."
        )


def _spec(axes: Axes) -> P:
    return P(*(names or None for names in axes))


def _names_in(entry: Any) -> tuple[str, ...]:
    return () if entry is None else entry if isinstance(entry, tuple) else (entry,)


def _checked(rules: Rules) -> list[tuple[str, P]]:
    pairs: Any = rules.items() if isinstance(rules, Mapping) else rules
    try:
        pairs = [(re.compile(pattern).pattern, spec) for pattern, spec in pairs]
    except (TypeError, ValueError, re.error) as error:
        raise InputError(
            f"A partition maps regular expressions to PartitionSpecs, got {rules!r}: {error}."
        ) from None
    for pattern, spec in pairs:
        names = [n for entry in spec for n in _names_in(entry)] if isinstance(spec, P) else [spec]
        if not isinstance(spec, P) or len(names) > len({*names} & {*_BOTH}):
            raise InputError(
                f"The partition of {pattern!r} must be a PartitionSpec that names data and model "
                f"at most once each, and no other axis, got {spec!r}."
            )
    return pairs
