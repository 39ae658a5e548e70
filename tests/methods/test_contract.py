"""`cljax.testing`'s contract, over the registry. A new method gets these by being registered."""

import dataclasses
import functools
import json
import re
from pathlib import Path

import chex
import jax
import numpy as np
import optax
import pytest
import trajectories
from flax import linen as nn
from helpers import KEY

from cljax import data, methods
from cljax.testing._contract import CHECKS, Skipped, distances_from_plain
from cljax.testing._subject import calls_of, play
from cljax.training._checkpoint.store import arrays_by_path

pytestmark = pytest.mark.usefixtures("x64")

ENTRIES = dict(methods.registry())
STORED, STORED_FLOAT32, RELEASED, RELEASED_FLOAT32, TRAJECTORIES = (
    json.loads((Path(__file__).parents[1] / "stored" / f"{name}.json").read_text())
    for name in ("states", "states_float32", "0.2/states", "0.2/states_float32", "0.2/trajectories")
)
MIGRATED = re.compile(
    r"names|mechanisms:(redo:age:\d+|cbp:\d+:mean|.*:(examples|coreset|buffer|new):weight)"
)
CORRECTED = {"cbp", "l2p", "dualprompt"}  # the changelog says how
DRAW_ANEW, RENEW_UNITS = ("gdumb", "shrink-perturb"), ("cbp", "redo")
QUICK = "finite", "padding", "prediction", "checkpoint"  # these share one compilation


def each(names):
    """Each name is a group, so that one worker compiles a method once for all of these tests."""
    groups = [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in names]
    return pytest.mark.parametrize("name", groups)


def unmigrated(arrays):
    return {path: x for path, x in arrays.items() if not MIGRATED.fullmatch(path)}


@functools.cache
def subject(name):
    return trajectories.subject_of(name, STORED)


@each(ENTRIES)
@pytest.mark.parametrize(
    "check", [pytest.param(c, marks=[] if c in QUICK else pytest.mark.slow) for c in CHECKS]
)
def test_it_keeps_the_contract(name, check):
    """Peer faults 4, 5, 12, 15 and 16."""
    try:
        CHECKS[check](subject(name))
    except Skipped as reason:
        pytest.skip(str(reason))


@pytest.mark.slow
@each([name for name in STORED if name != "sgd"])
def test_it_departs_from_plain_training_within_the_second_task(name):
    """Peer fault 5."""
    for scenario in ENTRIES[name].scenarios:
        assert 1e-4 < distances_from_plain(subject(name), scenario)[0] < 1e3


@each(STORED)
def test_a_state_has_the_names_and_shapes_of_stored_checkpoints(name):
    """A change here needs a migration, and a new format."""
    arrays = arrays_by_path(subject(name).start())
    assert unmigrated({key: list(x.shape) for key, x in arrays.items()}) == STORED[name]


@pytest.mark.parametrize("name", STORED_FLOAT32)
def test_a_state_has_the_stored_types_under_adam_and_batch_norm(name):
    model = nn.Sequential([nn.Dense(5), nn.BatchNorm(), nn.tanh, nn.Dense(6)])
    method = methods.learner(model, optax.adam(0.1), ENTRIES[name].factory())
    with jax.enable_x64(False):
        state = jax.eval_shape(method.init, KEY, data.Spec(np.zeros(4, "f"), 6, 3, "task"))
    found = {key: f"{x.dtype}{list(x.shape)}" for key, x in arrays_by_path(state).items()}
    assert unmigrated(found) == STORED_FLOAT32[name]


@each(RELEASED)
def test_a_state_has_the_names_shapes_and_types_of_the_last_release(name):
    """An array may be added only with a migration, which fills it in when a checkpoint is read."""
    found = trajectories.shapes(subject(name).start()), trajectories.shapes_in_float32(name)
    for now, stored in zip(found, (RELEASED[name], RELEASED_FLOAT32[name]), strict=True):
        assert unmigrated(now) == stored


@each([name for name in TRAJECTORIES if name not in CORRECTED])
def test_it_trains_as_in_the_last_release(name):
    found = trajectories.trajectory(subject(name))
    # Recorded with JAX 0.10. Weights are drawn in float32, which others round differently.
    rtol, atol = (1e-6, 1e-9) if jax.__version__.startswith("0.10.") else (3e-5, 1e-8)
    for part, stored in TRAJECTORIES[name].items():
        np.testing.assert_allclose(found[part], stored, rtol=rtol, atol=atol)


def unseen_outputs(state):
    params = state.params
    if "prototypes" in params:
        return np.asarray(params["prototypes"])[4:]
    params = params.get("vectors", params.get("column", params))
    head = params.get("head", params.get("layers_3"))
    return jax.tree.map(lambda x: np.asarray(x)[..., 4:], head)


@each([name for name in ENTRIES if name not in (*DRAW_ANEW, *RENEW_UNITS)])
def test_outputs_of_unseen_classes_are_not_trained(name):
    """Peer fault 17."""
    method, calls = subject(name).compiled, subject("sgd" if name == "joint" else name).calls
    first = 6 if name == "pnn" else 0  # its second column is new
    start = play(method, subject(name).start(), calls[:first])
    state = play(method, start, calls[first:10])
    chex.assert_trees_all_equal(unseen_outputs(start), unseen_outputs(state))


@each(DRAW_ANEW)
def test_outputs_of_unseen_classes_that_are_drawn_anew_owe_nothing_to_the_data(name):
    own = subject(name)
    source = own.stream.train._source
    other = own.stream.train.replace(_source=source.replace(inputs=-source.inputs))
    one, another = (
        play(own.compiled, own.start(), calls_of(dataclasses.replace(own.stream, train=train))[:10])
        for train in (own.stream.train, other)
    )
    chex.assert_trees_all_equal(unseen_outputs(one), unseen_outputs(another))
    assert not np.allclose(*(state.params["layers_3"]["bias"][:4] for state in (one, another)))


@each(RENEW_UNITS)
def test_outputs_of_unseen_classes_that_lose_a_units_weights_take_no_part_in_the_loss(name):
    own, raised = subject(name), np.array([0, 0, 0, 0, 5, 5])
    start = own.start()
    head = start.params["layers_3"] | {"bias": start.params["layers_3"]["bias"] + raised}
    other = start._replace(params=start.params | {"layers_3": head})
    one, another = (play(own.compiled, state, own.calls[:10]).params for state in (start, other))
    another["layers_3"]["bias"] -= raised
    chex.assert_trees_all_close(one, another, atol=1e-6)
