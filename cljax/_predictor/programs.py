"""A model's compiled functions, for one capacity. Sizes are padded, so that few are compiled."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from tqdm.auto import tqdm

from cljax import data, methods, training
from cljax._predictor.settings import Settings
from cljax.data._host import HostArray
from cljax.data._lazy import LazyImages
from cljax.data._task import Source
from cljax.methods._core.boundaries import without_boundaries
from cljax.recipes._methods import entries_of
from cljax.recipes._setting import cache_key
from cljax.training._batches import BEGIN, END, SHUFFLE, STEP, stage_key
from cljax.training._frozen import frozen_weights, join_frozen, split_frozen
from cljax.training._messages import LOW_CONVERGENCE
from cljax.training._parallel import compiler

_STEPS_A_CALL = 256  # after which a bar moves, and training can be interrupted
_NUMBERS_A_CALL = 2**21  # of the inputs that are predicted together


def padded_size(count: int) -> int:
    """The next power of two, or above 1,024 a size that wastes at most a quarter."""
    step = 1 << max((count - 1).bit_length() - 3 * (count > 1024), 0)
    return -(-count // step) * step


def programs_for(settings: Settings, spec: data.Spec) -> "Programs":
    """Models that differ only in their data share them, unless they hold weights or users' code."""
    if settings.has_own_model or settings.config["model"] == "pretrained":
        return Programs(settings, spec)
    factories = tuple(entry.factory for entry in entries_of(settings.config["method"]))
    shared = _shared(
        cache_key(settings.config), factories, spec, jax.config.values["jax_enable_x64"]
    )
    if not shared:
        shared.append(Programs(settings, spec))
    return shared[0]


@functools.lru_cache(32)
def _shared(*key: Any) -> list["Programs"]:
    return []


class Programs:
    """A state is given and returned without its frozen weights, and is never overwritten.

    Keys are those of `training.run`, in which a task is a stage. `scale` is a scale and a shift.
    """

    def __init__(self, settings: Settings, spec: data.Spec) -> None:
        self.spec, self._config = spec, settings.config
        self.method = settings.method_for(spec)
        self._trained = self.method if spec.boundaries else without_boundaries(self.method)
        self._compiled: dict[Any, Any] = {}
        self.shapes, frozen = split_frozen(
            jax.eval_shape(self.method.init, jax.random.key(0), spec)
        )
        self.frozen = frozen and jax.device_put(frozen_weights(self.method, spec))
        self._has_weights = bool(frozen) or self._config["model"] == "pretrained"

    def start(self, seed: int, state: methods.State | None = None, task: int = 0) -> methods.State:
        """Makes a first state, or grows one of a smaller capacity before that `task`."""

        def start(state: Any, numbers: jax.Array) -> methods.State:
            key = jax.random.fold_in(jax.random.key(numbers[0]), 0)
            if state is None:
                return split_frozen(self.method.init(key, self.spec))[0]
            return methods.grow(self.method, state, self.spec, jax.random.fold_in(key, numbers[1]))

        arguments = state, np.array([seed, task], np.int32)
        if self._has_weights:  # which would be compiled in
            return start(*arguments)  # type: ignore[arg-type]
        return self._program("start", start, arguments, arguments, brief=True)(*arguments)

    def learn_task(
        self, state: Any, x: Any, y: np.ndarray, scale: Any, seed: int, number: int, progress: bool
    ) -> tuple[methods.State, bool]:
        """Gives the state, and whether every loss was finite."""
        config, task = self._config, self._task(x, y, scale, number * self.spec.boundaries)
        per_epoch = -(-len(y) // config["batch_size"])
        total = config["steps"] or (config["epochs"] or 1) * per_epoch
        most, converged = _STEPS_A_CALL if self._loops else 1, 0.0
        state = self._call(self._begin, state, task, np.array([seed, number], np.int32))
        with tqdm(total=total, unit="step", disable=not progress or total == 1) as bar:
            for first in range(0, total, per_epoch):
                numbers = np.array([seed, number, first // per_epoch], np.int32)
                order = self._call(self._order, None, task, numbers)
                for start in range(first, end := min(first + per_epoch, total), most):
                    numbers = np.array([seed, number, start, min(start + most, end)], np.int32)
                    state, sums = self._call(self._steps, state, task, order, numbers, steps=True)
                    if not np.isfinite((sums := np.asarray(sums))[0]):
                        return state, False
                    converged += sums[1] / total
                    bar.update(numbers[3] - start)
        if converged < LOW_CONVERGENCE:
            message = f"Only {converged:.0%} of the examples reached an equilibrium."
            warnings.warn(message, training.ConvergenceWarning, stacklevel=1)
        return self._call(self._end, state, task, np.array([seed, number], np.int32)), True

    def learn_batches(
        self, state: Any, x: Any, y: np.ndarray, scale: Any, seed: int, taken: int, size: int
    ) -> tuple[methods.State, int | None]:
        """Passes once over the examples. Gives the steps `taken` by now, or None if one failed."""
        most = size * (max(_NUMBERS_A_CALL // (size * (x.size // len(x))), 1) if self._loops else 1)
        for start in range(0, len(y), most):
            count = min(most, len(y) - start)
            steps = -(-count // size)
            shape = 1 if steps == 1 else max(padded_size(steps), 16), size
            batches = (_repeated(own[start : start + count], shape) for own in (x, y))
            numbers = np.array([seed, taken, count], np.int32)
            state, finite = self._call(self._batches, state, *batches, scale, numbers, steps=True)
            if not finite:
                return state, None
            taken += steps
        return state, taken

    def logits(self, state: Any, x: Any, scale: Any, tasks: np.ndarray) -> np.ndarray:
        most = 1 << min(max(_NUMBERS_A_CALL // (x.size // len(x)), 1).bit_length() - 1, 10)
        size, found = min(max(padded_size(len(x)), 1 if self._has_weights else 16), most), []
        for start in range(0, len(x), size):
            chunk = (_repeated(own[start : start + size], (size,)) for own in (x, tasks))
            found.append(self._call(self._predict, state, *chunk, scale))
        return np.concatenate(found)[: len(x)]

    def _call(self, function: Any, state: Any, *rest: Any, steps: bool = False) -> Any:
        arguments = state, self.frozen, *rest
        return self._program(function.__name__, function, rest, arguments, steps)(*arguments)

    def _program(
        self,
        name: str,
        function: Callable[..., Any],
        varying: Any,
        arguments: tuple[Any, ...],
        steps: bool = False,
        brief: bool = False,
    ) -> Any:
        """Compiles once for each form of the arguments that are `varying`."""
        leaves, structure = jax.tree.flatten(varying)
        if (key := (name, structure, *[(x.shape, x.dtype) for x in leaves])) not in self._compiled:
            traced = jax.jit(function).trace(*arguments)
            options = compiler.options_for(jax.default_backend(), traced.jaxpr, steps, brief)
            self._compiled[key] = compiler.compile_with(traced.lower(), options)
        return self._compiled[key]

    @functools.cached_property
    def _loops(self) -> bool:
        """Whether steps may run in a compiled loop, as in `training.run`."""
        state = join_frozen(self.shapes, self.frozen)
        traced = jax.make_jaxpr(lambda own: self.method.predict(own, self.spec.zeros(1), 0))(state)
        return jax.default_backend() != "cpu" or not compiler.convolves_on_a_cpu(traced)

    def _task(self, x: Any, y: np.ndarray, scale: Any, number: int) -> data.Task:
        capacity = max(padded_size(len(y)), 16)
        is_lazy = isinstance(x, LazyImages)
        inputs = HostArray(x) if is_lazy else _repeated(x, (capacity,))
        rows, owners = np.arange(capacity, dtype=np.int32) % len(y), np.full(capacity, number, "i")
        source = Source(inputs, scale[0], scale[1], problem=self.spec.problem)
        counts = np.int32(number), np.int32(len(y))
        return jax.device_put(data.Task(*counts, y[rows], owners, rows, source))  # type: ignore[arg-type]

    # What follows is traced. `numbers` start with the seed.

    def _begin(self, state: Any, frozen: Any, task: data.Task, numbers: jax.Array) -> Any:
        state = self._trained.begin_task(join_frozen(state, frozen), task, _key(numbers, BEGIN))
        return split_frozen(state)[0]

    def _end(self, state: Any, frozen: Any, task: data.Task, numbers: jax.Array) -> Any:
        state = self._trained.end_task(join_frozen(state, frozen), task, _key(numbers, END))
        return split_frozen(state)[0]

    def _order(self, state: None, frozen: Any, task: data.Task, numbers: jax.Array) -> jax.Array:
        if not self._config["shuffle"]:
            return jnp.arange(task.capacity, dtype=jnp.int32)
        return task.shuffle(jax.random.fold_in(_key(numbers, SHUFFLE), numbers[2]))

    def _steps(
        self, state: Any, frozen: Any, task: data.Task, order: jax.Array, numbers: jax.Array
    ) -> Any:
        size = self._config["batch_size"]

        def batch(n: jax.Array) -> data.Batch:
            return task.batch(n % -(-task.size // size) * size + jnp.arange(size), order)

        return self._loop(state, frozen, batch, _key(numbers, STEP), numbers[2], numbers[3])

    def _batches(
        self, state: Any, frozen: Any, x: jax.Array, y: jax.Array, scale: Any, numbers: jax.Array
    ) -> Any:
        (seed, taken, count), size = numbers, y.shape[1]

        def batch(n: jax.Array) -> data.Batch:
            real = (n - taken) * size + jnp.arange(size) < count
            return data.Batch(scaled(x[n - taken], scale), y[n - taken], mask=real)

        state = state._replace(task=jnp.int32(-1))  # so that classes come from the batches
        key, stop = stage_key(jax.random.key(seed), 0, STEP), taken - (-count // size)
        state, sums = self._loop(state, frozen, batch, key, taken, stop if len(y) > 1 else None)
        return state, jnp.isfinite(sums[0] + optax.tree.sum(state.params))

    def _loop(self, state: Any, frozen: Any, batch: Any, key: Any, start: Any, stop: Any) -> Any:
        """Takes steps, or with no `stop` one. It sums the loss, and the share that converged."""

        def step(n: jax.Array, carry: tuple[Any, jax.Array]) -> tuple[Any, jax.Array]:
            whole = join_frozen(carry[0], frozen)
            whole, info = self.method.step(whole, batch(n), jax.random.fold_in(key, n))
            reported = jnp.array([info["loss"], info.get("converged", 1)], jnp.float32)
            return split_frozen(whole)[0], carry[1] + reported

        carry = state, jnp.zeros(2, jnp.float32)
        if stop is None or not self._loops:
            return step(start, carry)
        return jax.lax.fori_loop(start, stop, step, carry)

    def _predict(self, state: Any, frozen: Any, x: jax.Array, tasks: jax.Array, scale: Any) -> Any:
        return self.method.predict(join_frozen(state, frozen), scaled(x, scale), tasks)


def scaled(x: Any, scale: Any) -> jax.Array:
    """Scales stored inputs as a stream does."""
    return Source(x, *scale).prepare(x, jnp.zeros(len(x), jnp.int32))


def _key(numbers: jax.Array, purpose: int) -> jax.Array:
    return stage_key(jax.random.key(numbers[0]), numbers[1], purpose)


def _repeated(x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Fills these leading axes with the examples, which start again when they run out."""
    whole = *shape, *x.shape[1:]
    return x.reshape(whole) if len(x) == np.multiply.reduce(shape) else np.resize(x, whole)
