"""What every method must do. The first line of a check's docstring is shown when it fails."""

import dataclasses
import functools
import tempfile
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
from etils import epath
from flax import linen as nn
from jax.sharding import AxisType

from cljax import InputError, data, methods, models, training
from cljax.recipes._methods import entries_of, key_of, make_mechanisms
from cljax.testing._devices import DEVICES, on_mesh, over_devices
from cljax.testing._subject import BATCH, CLASSES, Subject, assert_close, calls_of, key, play
from cljax.testing._switches import hooks_that_must_act, switched
from cljax.training._batches import stage_key
from cljax.training._checkpoint.store import Position, opened


class Skipped(Exception):
    """A check that does not apply, with the reason."""


def finite(subject: Subject) -> None:
    """Training must stay finite. If it diverges under SGD at 0.1, pass gentler settings."""
    chex.assert_tree_all_finite(subject.reference)


def types(subject: Subject) -> None:
    """A state must keep its shapes and types, and hold no float64 if the model and data do not."""
    chex.assert_trees_all_equal_shapes_and_dtypes(subject.start(), subject.reference)
    method, stream = subject.build(), subject.stream_in(subject.scenario, "float32")

    def after_a_step(stream: data.Stream) -> tuple[Any, jax.Array]:
        task = stream.train[0]
        batch, state = task.batch(jnp.arange(BATCH)), method.init(key(), stream.spec)
        return method.step(state, batch, key()), method.predict(state, batch.inputs, batch.task)

    cause = "The checks run in JAX's 64-bit mode, so give jnp.zeros and the like a dtype."
    for path, x in jax.tree.leaves_with_path(jax.eval_shape(after_a_step, stream)):
        _require(x.dtype != jnp.float64, f"{jax.tree_util.keystr(path)} is float64. {cause}")


def eager(subject: Subject) -> None:
    """An end, a beginning and a step that uses both must give the same without `jit`."""
    method, plain, calls = subject.compiled, subject.build(), subject.calls
    cut = next(i for i, (function, _) in enumerate(calls) if function == "end_task")
    some_calls, start = (calls * 2)[cut : cut + 3], subject.start()
    assert_close(plain.init(key(), subject.stream.spec), start, 1e-6)  # drawn in float32
    start = play(method, start, calls[:cut])
    state = play(plain, start, some_calls)
    draws_again = any(m.model and m.begin_task for m in make_mechanisms(subject.config))
    assert_close(state, play(method, start, some_calls), 1e-6 if draws_again else 1e-9)
    inputs = calls[1][1].inputs
    assert_close(plain.predict(state, inputs, 0), method.predict(state, inputs, 0))


def vmap(subject: Subject) -> None:
    """`vmap` over seeds must equal a loop over them."""
    method, keys = subject.compiled, jnp.stack([key(0), key(1)])

    def whole(seed: jax.Array) -> Any:
        return play(method, method.init(seed, subject.stream.spec), subject.calls, seed)

    assert_close(jax.vmap(whole)(keys), jax.tree.map(lambda *xs: np.stack(xs), *map(whole, keys)))


def run(subject: Subject) -> None:
    """`training.run` must trace the step once, and evaluating after each must change nothing."""
    method, stream, traces = subject.compiled, subject.stream, []

    def step(*arguments: Any) -> Any:
        traces.append(1)
        return method.step(*arguments)

    options: dict[str, Any] = {"epochs": 2, "batch_size": BATCH, "progress": False}
    monitor = training.Monitor(every=1)
    watched: Any = training.run(method._replace(step=step), stream, monitor=monitor, **options)
    _require(len(traces) == 1, f"The step was traced {len(traces)} times.")
    chex.assert_tree_all_finite(watched.curves.accuracy[..., 0])

    state = method.init(jax.random.fold_in(key(), 0), stream.spec)
    for stage, task in enumerate(stream.train):
        begin, shuffle, steps, end = (stage_key(key(), stage, purpose) for purpose in range(4))
        orders = (jax.random.fold_in(shuffle, epoch) for epoch in range(2))
        calls = [("step", batch) for order in orders for batch in task.batches(order, BATCH)]
        state = play(method, method.begin_task(state, task, begin), calls, steps)
        state = method.end_task(state, task, end)
    # These are different programs, which can round the last bits apart.
    assert_close(jax.tree.map(lambda x: x[0], jax.device_get(watched.state)), state, 1e-12)


def pmap(subject: Subject) -> None:
    """Four devices must equal one. Take means by `step.mean`, and sums by `step.sum`."""
    method = over_devices(subject.build(), "pmap" if jax.device_count() >= DEVICES else "vmap")
    assert_close(play(method, subject.start(), subject.calls), subject.reference)


def shard_map(subject: Subject) -> None:
    """Under `shard_map` too. Take a gradient of your own with respect to `parts.as_varying`."""
    _skip_without_devices()
    method = over_devices(subject.build(), "shard_map")
    assert_close(play(method, subject.start(), subject.calls), subject.reference)


def auto_mesh(subject: Subject) -> None:
    """On a 2 × 2 mesh with automatic axes, a divided state and batch must equal one device's."""
    _equals_on_mesh(subject, AxisType.Auto)


def explicit_mesh(subject: Subject) -> None:
    """With explicit axes too. No hook may close over an array that lies on the mesh."""
    _equals_on_mesh(subject, AxisType.Explicit)


def checkpoint(subject: Subject) -> None:
    """A state that is saved within a task, and restored, must go on to the same bits."""
    _resumes(subject.compiled, subject.stream, subject.reference)


def growth(subject: Subject) -> None:
    """A state that is given more room must keep every logit, and go on to learn a new task."""
    stream, calls = subject.stream, subject.calls
    cut = max(i for i, (function, _) in enumerate(calls) if function == "begin_task")
    state = play(subject.compiled, subject.start(), calls[:cut])
    spec = dataclasses.replace(stream.spec, num_classes=CLASSES + 2, num_tasks=4)
    method = subject.build(classes=spec.num_classes)
    try:
        grown = jax.jit(functools.partial(methods.grow, method))(state, spec, key(1))
    except InputError as reason:
        raise Skipped(str(reason)) from None
    compiled, inputs = methods.Method._make(map(jax.jit, method)), calls[1][1].inputs
    chex.assert_trees_all_equal_shapes_and_dtypes(grown, jax.eval_shape(method.init, key(), spec))
    for task in range(2):
        logits = compiled.predict(grown, inputs, task)[:, :CLASSES]
        assert_close(logits, subject.compiled.predict(state, inputs, task))
    chex.assert_tree_all_finite(play(compiled, grown, calls[cut:], first=cut))


def hypergradient(subject: Subject) -> None:
    """The gradient of a test loss in the entry's `hyperparameter` must match finite differences."""
    entry = entries_of(subject.name)[0]
    name = entry.hyperparameter or "learning_rate"  # discrete choices stay over so small a step
    name = key_of(subject.name, entry, name) if name in entry.settings else name
    value, steps = float(subject.config[name]), -(-max(subject.stream.train.sizes) // BATCH)

    @jax.jit
    @jax.value_and_grad
    def test_loss(value: float, stream: data.Stream) -> jax.Array:
        method = subject.build({name: value})

        def stage(state: Any, turn: tuple[Any, jax.Array]) -> tuple[Any, None]:
            task, seed = stream.train[turn[0]], turn[1]

            def step(state: Any, turn: tuple[Any, jax.Array]) -> tuple[Any, None]:
                return method.step(state, task.batch(turn[0]), turn[1])[0], None

            state = jax.lax.scan(step, method.begin_task(state, task, seed), (places, seeds))[0]
            return method.end_task(state, task, seed), None

        state = jax.lax.scan(stage, method.init(key(), stream.spec), stages)[0]
        batch = stream.test[0].batch(jnp.arange(10))
        log_p = jax.nn.log_softmax(method.predict(state, batch.inputs, batch.task))
        return -log_p[jnp.arange(10), batch.labels].mean()

    count = len(subject.stream.train)
    stages = np.arange(count), jax.random.split(key(1), count)
    places, seeds = np.arange(steps * BATCH).reshape(steps, BATCH), jax.random.split(key(2), steps)
    # The step is relative, and so is the comparison.
    slope = value * test_loss(value, subject.stream)[1]
    above, below = (test_loss(value * (1 + step), subject.stream)[0] for step in (1e-5, -1e-5))
    _require(abs(slope) > 1e-4, f"{name}={value} has almost no effect: its slope is {slope:.1e}.")
    assert_close(slope, (above - below) / 2e-5, 1e-6)


def padding(subject: Subject) -> None:
    """The examples that a batch's mask leaves out must have no effect."""

    def spoil(function: str, x: Any) -> tuple[str, Any]:
        if function != "step":
            return function, x
        return function, x._replace(inputs=jnp.where(x.mask[:, None], x.inputs, 7.0))

    calls = [spoil(*call) for call in subject.calls]
    assert_close(play(subject.compiled, subject.start(), calls), subject.reference)


def prediction(subject: Subject) -> None:
    """A Class-IL prediction must ignore the task that is passed, and the rest of the batch."""
    if subject.scenario != "class":
        raise Skipped("the method is not for Class-IL")
    _predicts_alone(subject.compiled, subject.reference, subject.stream, (0, 1, 2), 1e-9)


def departure(subject: Subject) -> None:
    """A method must differ from plain training after the first task, in each of its scenarios."""
    if subject.name == "sgd":
        raise Skipped("it is plain training")
    for scenario in subject.scenarios:
        most = max(distances_from_plain(subject, scenario))
        _require(1e-8 < most < 1e3, f"In {scenario}-IL its logits differ by {most:.1e}.")


def float32(subject: Subject) -> None:
    """It must train, resume and predict with BatchNorm in float32, and each hook must matter."""
    network = nn.Sequential(
        [nn.Dense(5), nn.BatchNorm(momentum=0.9), nn.softplus, nn.Dense(CLASSES)]
    )
    own = make_mechanisms(subject.config)
    hooks = [f"{m.name}.{hook}" for m in own for hook in hooks_that_must_act(m)]

    @functools.partial(jax.jit, static_argnums=0)
    def call(function: str, flags: dict[str, jax.Array], *arguments: Any) -> Any:
        method = subject.build(model=models.from_linen(network), adapt=lambda m: switched(m, flags))
        return getattr(method, function)(*arguments)

    def without(off: str | None) -> methods.Method:
        flags = {hook: np.array(hook != off) for hook in hooks}
        return methods.Method._make(
            functools.partial(call, f, flags) for f in methods.Method._fields
        )

    def trained(method: methods.Method) -> tuple[Any, np.ndarray]:
        """The last state, and every report and the probabilities after every call."""
        state, seen = start, []
        for number, (function, argument) in enumerate(calls_of(stream)):
            state = getattr(method, function)(state, argument, jax.random.fold_in(key(), number))
            state, info = state if function == "step" else (state, {})
            logits = method.predict(state, tested.inputs, tested.task)
            seen += [x for name, x in info.items() if name != "loss"] + [jax.nn.softmax(logits)]
        return state, np.concatenate([np.ravel(x) for x in jax.device_get(seen)])

    def moved(state: Any) -> bool:
        return bool(optax.tree.norm(optax.tree.sub(state.model_state, start.model_state)) > 0)

    with jax.enable_x64(False):
        stream, method = subject.stream_in(subject.scenario, "float32"), without(None)
        start, tested = method.init(key(), stream.spec), stream.test[0].batch(jnp.arange(4))
        state, seen = trained(method)
        chex.assert_tree_all_finite((state, seen))
        chex.assert_trees_all_equal_shapes_and_dtypes(start, state)
        # A mechanism may hold them still, and then they must move without it.
        holding = (hook for hook in hooks if hook.endswith((".trainable", ".statistics")))
        unheld = (trained(without(hook))[0] for hook in holding)
        runs = subject.needs_transformer or moved(state) or any(map(moved, unheld))  # it has none
        _require(runs, "The running statistics never moved.")
        _predicts_alone(method, state, stream, (tested.task,), 1e-4)
        _resumes(method, stream, state)
        for hook in hooks:
            _require(
                not np.allclose(trained(without(hook))[1], seen, 0, 1e-7), f"{hook} does nothing."
            )


CHECKS: dict[str, Callable[[Subject], None]] = {
    check.__name__: check
    for check in (
        *(finite, types, padding, prediction, checkpoint, growth, departure, float32),
        *(vmap, pmap, shard_map, auto_mesh, explicit_mesh, run, eager, hypergradient),
    )
}


def distances_from_plain(subject: Subject, scenario: str) -> tuple[float, float]:
    """Compares the first task's logits, within the second task and at the end.

    Both begin the second task from the method's own weights, where it has any.
    """
    plain = _plain(subject.augment)
    runs = [(one.compiled, one.stream_in(scenario)) for one in (subject, plain)]
    calls = [calls_of(stream) for _, stream in runs]
    states = [play(m, m.init(key(), s.spec), c[:6]) for (m, s), c in zip(runs, calls, strict=True)]
    if len({jax.tree.structure(state.params) for state in states}) == 1:
        states[1] = states[1]._replace(params=states[0].params)
        if momentum := optax.tree.get(states[0].opt_state, "trace"):
            states[1] = states[1]._replace(
                opt_state=optax.tree.set(states[1].opt_state, trace=momentum)
            )
    inputs, distances = runs[0][1].test[0].batch(jnp.arange(4)).inputs, []
    for part in (slice(6, 9), slice(9, None)):
        logits = []
        for i, (method, _) in enumerate(runs):
            states[i] = play(method, states[i], calls[i][part])
            logits.append(np.asarray(method.predict(states[i], inputs, 0))[:, :2])
        distances.append(float(abs(logits[0] - logits[1]).max()))
    return distances[0], distances[1]


@functools.cache
def _plain(augment: bool) -> Subject:
    return Subject("sgd", {}, augment)


def _skip_without_devices() -> None:
    if jax.device_count() < DEVICES:
        raise Skipped(f"it needs {DEVICES} devices, as JAX_NUM_CPU_DEVICES={DEVICES} makes")


def _equals_on_mesh(subject: Subject, kind: AxisType) -> None:
    _skip_without_devices()
    mesh = jax.make_mesh((2, 2), ("data", "model"), (kind, kind))
    method, batch = on_mesh(subject.build(), mesh), subject.calls[1][1]
    with jax.set_mesh(mesh):
        start = jax.eval_shape(method.init, key(), subject.stream.spec)
    chex.assert_trees_all_equal_shapes_and_dtypes(start, subject.reference)
    state = play(method, subject.start(), subject.calls)
    assert_close(state, subject.reference)
    expected = subject.compiled.predict(subject.reference, batch.inputs, 0)
    assert_close(method.predict(state, batch.inputs, 0), expected)


def _resumes(method: methods.Method, stream: data.Stream, expected: Any) -> None:
    calls = calls_of(stream)
    cut = len(calls) // 2
    state = play(method, method.init(key(), stream.spec), calls[:cut])
    with tempfile.TemporaryDirectory() as folder:
        with opened(epath.Path(folder)) as store:
            store.save(Position(1, 1), {"state": state})
            store.wait()
        with opened(epath.Path(folder)) as store:
            restored = store.load("state", jax.device_get(method.init(key(1), stream.spec)))
    chex.assert_trees_all_equal(play(method, restored, calls[cut:], first=cut), expected)


def _predicts_alone(
    method: methods.Method,
    state: Any,
    stream: data.Stream,
    tasks: tuple[Any, ...],
    tolerance: float,
) -> None:
    own, other = (stream.test[t].batch(jnp.arange(4)).inputs for t in (0, 2))
    expected = np.asarray(method.predict(state, own, tasks[0]))[0]
    _require(stream.scenario != "class" or (expected > -1e6).all(), "A class is ruled out.")
    alone = [own[:1]] if len(tasks) > 1 else []
    for inputs in (own, other.at[0].set(own[0]), *alone):
        for task in tasks:
            assert_close(np.asarray(method.predict(state, inputs, task))[0], expected, tolerance)


def _require(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)
