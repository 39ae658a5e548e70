"""What every registered method must do. A new method gets these tests by being registered."""

import functools
import json
from pathlib import Path
from unittest import mock

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from etils import epath
from helpers import KEY, blobs, central_difference, close, four_devices
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from cljax import data, methods, recipes, training
from cljax.recipes import _build
from cljax.training import _checkpoints, _stage

pytestmark = pytest.mark.usefixtures("x64")

ENTRIES = methods.registry()
# Each name is a group, so that one worker compiles a method once for all of these tests.
NAMES = [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in ENTRIES]
every_method = pytest.mark.parametrize("name", NAMES)
BATCH = 8

# Smooth and small, with SGD: Adam would hide a gradient that is off by a factor.
GENERAL = {"width": 5, "depth": 1, "activation": "softplus", "optimizer": "sgd", "momentum": 0.5}
GENERAL |= {"learning_rate": 0.1, "restart_optimizer": False, "active_classes": "seen"}
OWN = {"buffer_size": 7, "replay_size": 6, "tol": 1e-13, "quorum": 1.0, "target_rate": 0.3}
OWN |= {"pairs": 3, "gamma": 0.1, "probe_steps": 10, "embedding_size": 4, "prototype_rate": 0.01}
OWN |= {"hypernetwork_gain": 0.1}
AUGMENTED = "agem", "gcr", "cclis", "retrain"  # each draws or augments batches in its own way


def scenario_of(name):
    return "class" if "class" in ENTRIES[name].scenarios else ENTRIES[name].scenarios[0]


def configured(name, scenario=None, **changes):
    entry, scenario = ENTRIES[name], scenario or scenario_of(name)
    own = {k: OWN.get(k, default) for k, default in entry.settings.items()}
    # Otherwise these diverge under SGD at 0.1.
    own |= {"strength": 0.3} if name in ("ewc", "csqn") else {}
    own |= {"learning_rate": 0.02} if name in ("pah", "hnet") else {}
    own |= {"augment": "noise"} if name in AUGMENTED else {}
    own |= {"hcgd_rate": 0.01} if "correction" in entry.defaults else {}  # tuning may choose none
    return recipes.configure(name, scenario=scenario, **GENERAL | own | changes)


def build(name, scenario=None, **changes):
    """The method from its own defaults, and three tasks of 19, 20 and 21 examples."""
    config = configured(name, scenario, **changes)
    stream = data.split(blobs(), 3, scenario=config["scenario"])
    stream = stream.joint() if config["schedule"] == "joint" else stream
    with mock.patch.dict(_build._AUGMENTATIONS, {"noise": noise}):
        return recipes.make_method(config, stream.num_classes), stream


def noise(key, x):
    return x + 0.1 * jax.random.uniform(key, dtype=x.dtype)


@functools.cache
def compiled(name):
    method, stream = build(name)
    return methods.Method(*map(jax.jit, method)), stream


def in_scenario(name, scenario):
    """The scenario is a value in the state, so with the same shapes only `init` compiles again."""
    stream = build(name, scenario)[1].with_room(num_tasks=3, num_classes=6)
    return compiled(name)[0], stream


def events(stream):
    """The calls of a run of one epoch. A task's last batch is masked, unevenly over 4 devices."""
    for task in stream.train:
        yield "begin_task", task
        yield from (("step", batch) for batch in task.batches(KEY, BATCH))
        yield "end_task", task


def play(method, state, calls, key=KEY, first=0):
    for number, (function, argument) in enumerate(calls, first):
        state = getattr(method, function)(state, argument, jax.random.fold_in(key, number))
        state = state[0] if function == "step" else state
    return state


@functools.cache
def reference(name):
    method, stream = compiled(name)
    return play(method, method.init(KEY, stream.spec), events(stream))


@every_method
def test_jit_equals_eager(name):
    """The stretch around the first switch: an end, a beginning, and a step that uses both."""
    method, stream = compiled(name)
    calls = list(events(stream))
    cut = next(i for i, (function, _) in enumerate(calls) if function == "end_task")
    stretch = (calls * 2)[cut : cut + 3]
    eager, _ = build(name)
    start = method.init(KEY, stream.spec)
    close(eager.init(KEY, stream.spec), start, 1e-6)  # weights are drawn in float32
    start = play(method, start, calls[:cut])
    state = play(eager, start, stretch)
    close(state, play(method, start, stretch), 1e-6 if name == "pnn" else 1e-9)  # it draws again
    inputs = calls[1][1].inputs
    close(eager.predict(state, inputs, 0), method.predict(state, inputs, 0))


@every_method
def test_the_state_keeps_its_shapes_and_types(name):
    method, stream = compiled(name)
    chex.assert_trees_all_equal_shapes_and_dtypes(method.init(KEY, stream.spec), reference(name))


@every_method
def test_vmap_over_seeds_equals_a_loop(name):
    method, stream = compiled(name)
    keys = jnp.stack([KEY, jax.random.key(1)])

    def whole(key):
        return play(method, method.init(key, stream.spec), events(stream), key)

    close(jax.vmap(whole)(keys), jax.tree.map(lambda *xs: np.stack(xs), *map(whole, keys)))


@every_method
def test_step_is_traced_once_and_evaluating_after_each_changes_nothing(name):
    """Peer faults 4 and 12: an epoch is the task's own batches, whatever a buffer holds."""
    method, stream = build(name)
    traces = []

    def step(*args):
        traces.append(1)
        return method.step(*args)

    options = {"epochs": 2, "batch_size": BATCH, "progress": False}
    monitor = training.Monitor(every=1)
    watched = training.run(method._replace(step=step), stream, monitor=monitor, **options)
    assert len(traces) == 1
    assert np.isfinite(watched.curves.accuracy[..., 0]).all()
    # These are different programs, which can round the last bits apart.
    close(watched.state, jax.tree.map(lambda x: x[None], unwatched(name, epochs=2)), 1e-12)


def unwatched(name, epochs):
    """The calls of `training.run` for seed 0, made one by one."""
    method, stream = compiled(name)
    state = method.init(jax.random.fold_in(KEY, 0), stream.spec)
    for stage, task in enumerate(stream.train):
        begin, shuffle, step, end = (_stage._key(KEY, stage, purpose) for purpose in range(4))
        orders = (jax.random.fold_in(shuffle, epoch) for epoch in range(epochs))
        steps = [("step", batch) for order in orders for batch in task.batches(order, BATCH)]
        state = play(method, method.begin_task(state, task, begin), steps, step)
        state = method.end_task(state, task, end)
    return state


def spread(x):
    return x.reshape(4, -1, *x.shape[1:])


def parts(task):
    """A task dealt out to four devices, the last of which gets padding."""
    size = -(-task.capacity // 4)
    whole = task.batch(jnp.arange(4 * size))

    def part(batch):
        made = data.Task.from_arrays(batch.inputs, batch.labels, task.index)
        return made.replace(size=jnp.int32(batch.mask.sum()), owners=batch.task)

    return jax.vmap(part)(jax.tree.map(spread, whole))


@every_method
@pytest.mark.parametrize("transform", ["pmap", "shard_map"])
def test_four_devices_equal_one(name, transform):
    method, stream = build(name)
    mesh = four_devices()

    def mapped(function, divide):
        local = functools.partial(function, axis_name="i")
        if transform == "pmap":
            call = jax.pmap(local, "i", in_axes=(None, 0, None), devices=jax.devices("cpu"))

            def replicated(x):
                assert (np.asarray(x) == np.asarray(x)[:1]).all()
                return np.asarray(x)[0]

            return lambda state, x, key: jax.tree.map(replicated, call(state, divide(x), key))

        def block(state, x, key):
            return local(state, jax.tree.map(lambda x: x[0], x), key)

        call = jax.jit(jax.shard_map(block, mesh=mesh, in_specs=(P(), P("i"), P()), out_specs=P()))
        return lambda state, x, key: call(state, divide(x), key)

    parallel = method._replace(
        begin_task=mapped(method.begin_task, parts),
        step=mapped(method.step, lambda batch: jax.tree.map(spread, batch)),
        end_task=mapped(method.end_task, parts),
    )
    start = jax.device_put(compiled(name)[0].init(KEY, stream.spec), NamedSharding(mesh, P()))
    start = jax.device_get(start) if transform == "pmap" else start
    close(play(parallel, start, events(stream)), reference(name))


@every_method
def test_a_saved_and_restored_state_goes_on_identically(name, tmp_path):
    """Peer fault 16."""
    method, stream = compiled(name)
    calls = list(events(stream))
    cut = len(calls) // 2  # within a task
    assert calls[cut][0] == "step"
    state = play(method, method.init(KEY, stream.spec), calls[:cut])
    with _checkpoints.opened(epath.Path(tmp_path), write=True) as store:
        store.save(_checkpoints.Position(1, 1), {"state": state})
        restored = store.load("state", jax.device_get(method.init(jax.random.key(1), stream.spec)))
    chex.assert_trees_all_equal(play(method, restored, calls[cut:], first=cut), reference(name))


@every_method
def test_a_state_has_the_names_and_shapes_of_stored_checkpoints(name):
    """A change here needs a migration, and a new format."""
    method, stream = compiled(name)
    arrays = _checkpoints.arrays_by_path(method.init(KEY, stream.spec))
    stored = json.loads((Path(__file__).parents[1] / "stored" / "states.json").read_text())
    assert {key: list(x.shape) for key, x in arrays.items()} == stored[name]


@every_method
def test_a_hypergradient_matches_finite_differences(name):
    # Discrete choices stay as they are over so small a step.
    setting = ENTRIES[name].hyperparameter or "learning_rate"
    value = float(configured(name)[setting])

    @jax.jit
    @jax.value_and_grad
    def test_loss(value):
        method, stream = build(name, **{setting: value})
        state = training.train(method, stream, KEY, batch_size=BATCH).state
        batch = stream.test[0].batch(jnp.arange(10))
        log_p = jax.nn.log_softmax(method.predict(state, batch.inputs, batch.task))
        return -log_p[jnp.arange(10), batch.labels].mean()

    # The step is relative, and so is the comparison.
    slope = test_loss(value)[1] * value
    assert abs(slope) > 1e-4
    close(slope, central_difference(lambda s: test_loss(s * value)[0], 1.0), 1e-6)


@pytest.mark.parametrize(
    ("name", "scenario"),
    [
        pytest.param(name, scenario, marks=pytest.mark.xdist_group(name))
        for name, entry in ENTRIES.items()
        for scenario in entry.scenarios
        if name != "sgd"
    ],
)
def test_it_departs_from_plain_training_in_the_second_task(name, scenario):
    """Peer fault 5. Both start the second task from the method's own weights, where it has any."""
    method, stream = in_scenario(name, scenario)
    plain, plain_stream = in_scenario("sgd", scenario)
    calls, plain_calls = list(events(stream)), list(events(plain_stream))
    ours = play(method, method.init(KEY, stream.spec), calls[:6])
    theirs = play(plain, plain.init(KEY, stream.spec), plain_calls[:6])
    if jax.tree.structure(ours.params) == jax.tree.structure(theirs.params):
        momentum = optax.tree.get(ours.opt_state, "trace")
        opt_state = optax.tree.set(theirs.opt_state, trace=momentum)
        theirs = theirs._replace(params=ours.params, opt_state=opt_state)
    ours, theirs = play(method, ours, calls[6:9]), play(plain, theirs, plain_calls[6:9])
    inputs = stream.test[0].batch(jnp.arange(10)).inputs
    logits = [m.predict(state, inputs, 0)[:, :2] for m, state in ((method, ours), (plain, theirs))]
    assert 1e-4 < abs(logits[0] - logits[1]).max() < 1e3


@every_method
def test_a_class_il_prediction_ignores_the_task_and_the_rest_of_the_batch(name):
    """Peer fault 15."""
    if "class" not in ENTRIES[name].scenarios:
        pytest.skip("Task-IL only")
    (method, stream), state = compiled(name), reference(name)
    own, other = (stream.test[t].batch(jnp.arange(4)).inputs for t in (0, 2))
    expected = method.predict(state, own, 0)[0]
    assert (expected > -1e6).all()
    for inputs in (own, own[:1], other.at[0].set(own[0])):
        for task in (0, 1, 2):
            close(method.predict(state, inputs, task)[0], expected)


@every_method
def test_padding_has_no_effect(name):
    method, stream = compiled(name)

    def spoil(function, x):
        if function != "step":
            return function, x
        return function, x._replace(inputs=jnp.where(x.mask[:, None], x.inputs, 7.0))

    calls = [spoil(*call) for call in events(stream)]
    close(play(method, method.init(KEY, stream.spec), calls), reference(name))


@every_method
def test_outputs_of_unseen_classes_are_not_trained(name):
    """Peer fault 17."""
    method, stream = compiled(name)
    start = method.init(KEY, stream.spec)
    if len(stream.train) == 1 or not start.params:
        pytest.skip("it has no unseen output")
    calls = list(events(stream))
    start = play(method, start, calls[: 6 if name == "pnn" else 0])  # its second column is new
    state = play(method, start, calls[6 if name == "pnn" else 0 : 10])

    def unseen(params):
        if "prototypes" in params:
            return params["prototypes"][4:]
        head = params.get("vectors", params.get("column", params))["layers_3"]
        return jax.tree.map(lambda x: x[..., 4:], head)

    chex.assert_trees_all_equal(unseen(start.params), unseen(state.params))
