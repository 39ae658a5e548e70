"""`cljax.testing`'s contract, over the registry. A new method gets these by being registered."""

import functools
import json
from pathlib import Path

import chex
import jax
import numpy as np
import optax
import pytest
from flax import linen as nn
from helpers import KEY

from cljax import data, methods
from cljax.testing._contract import CHECKS, Skipped, distances_from_plain
from cljax.testing._subject import Subject, play
from cljax.training._checkpoint.store import arrays_by_path

pytestmark = pytest.mark.usefixtures("x64")

ENTRIES = dict(methods.registry())
STORED, STORED_FLOAT32 = (
    json.loads((Path(__file__).parents[1] / "stored" / name).read_text())
    for name in ("states.json", "states_float32.json")
)
AUGMENTED = "agem", "gcr", "cclis", "retrain"  # each draws or augments batches in its own way
QUICK = "finite", "padding", "prediction", "checkpoint"  # these share one compilation


def each(names):
    """Each name is a group, so that one worker compiles a method once for all of these tests."""
    groups = [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in names]
    return pytest.mark.parametrize("name", groups)


@functools.cache
def subject(name):
    return Subject(name, {}, augment=name in AUGMENTED or name not in STORED)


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
    assert {key: list(x.shape) for key, x in arrays.items()} == STORED[name]


@pytest.mark.parametrize("name", STORED_FLOAT32)
def test_a_state_has_the_stored_types_under_adam_and_batch_norm(name):
    model = nn.Sequential([nn.Dense(5), nn.BatchNorm(), nn.tanh, nn.Dense(6)])
    method = methods.learner(model, optax.adam(0.1), ENTRIES[name].factory())
    with jax.enable_x64(False):
        state = jax.eval_shape(method.init, KEY, data.Spec(np.zeros(4, "f"), 6, 3, "task"))
    found = {key: f"{x.dtype}{list(x.shape)}" for key, x in arrays_by_path(state).items()}
    assert found == STORED_FLOAT32[name]


@each([name for name in STORED if name not in ("joint", "slda")])
def test_outputs_of_unseen_classes_are_not_trained(name):
    """Peer fault 17."""
    method, calls = subject(name).compiled, subject(name).calls
    first = 6 if name == "pnn" else 0  # its second column is new
    start = play(method, subject(name).start(), calls[:first])
    state = play(method, start, calls[first:10])

    def unseen(params):
        if "prototypes" in params:
            return np.asarray(params["prototypes"])[4:]
        head = params.get("vectors", params.get("column", params))["layers_3"]
        return jax.tree.map(lambda x: np.asarray(x)[..., 4:], head)

    chex.assert_trees_all_equal(unseen(start.params), unseen(state.params))
