"""A state that grows must go on as one that had the room from the start."""

import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen as nn
from helpers import KEY, close, compiled

from cljax import InputError, data, methods, models
from cljax.testing._subject import Subject, play
from cljax.testing._transformer import tiny_transformer

QUICK = ["ewc", "lwf", "slda"]
EXACT = [*QUICK, "si", "mas", "oewc", "kfac-ewc", "gpm", "owm", "adam-nscl", "function-memory"]
EXACT += ["er", "er-ace", "agem", "l2-init", "la-maml", "efc", "ncm", "fecam", "ranpac"]


def network(classes):
    """Its first columns are the same at any width."""

    def first_columns(key, shape, dtype=None):
        return 0.3 * jax.random.normal(key, (shape[0], 8))[:, : shape[1]]

    return nn.Sequential([nn.Dense(5), nn.softplus, nn.Dense(classes, kernel_init=first_columns)])


def spec_of(classes, tasks, scenario="class"):
    return data.Spec(np.zeros(4, "f"), classes, tasks, scenario)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[] if x in QUICK else pytest.mark.slow) for x in EXACT]
)
def test_it_trains_as_if_it_had_had_the_room(name):
    subject = Subject(name, {"optimizer": "adam", "momentum": 0.0, "learning_rate": 0.02})
    small, large = (compiled(subject.build(classes=n, model=network(n))) for n in (2, 6))
    spec, calls = subject.stream.spec, subject.calls
    cut = 1 + next(i for i, (function, _) in enumerate(calls) if function == "end_task")
    first = small.init(KEY, dataclasses.replace(spec, num_classes=2, num_tasks=1))
    first = play(small, first, calls[:cut])
    grown = methods.grow(subject.build(model=network(6)), first, spec, KEY)
    whole = play(large, large.init(KEY, spec), calls)
    inputs = calls[1][1].inputs
    found = large.predict(play(large, grown, calls[cut:], first=cut), inputs)
    close(found, large.predict(whole, inputs), 1e-6)


def trained(make, spec, labels=(0, 1, 0, 1, 0, 1)):
    method = compiled(make(spec.num_classes))
    task = data.Task.from_arrays(jax.random.normal(KEY, (len(labels), 4)), np.array(labels))
    state = method.begin_task(method.init(KEY, spec), task, KEY)
    state = method.step(state, task.batch(jnp.arange(len(labels))), KEY)[0]
    return method.end_task(state, task, KEY), task.batch(jnp.arange(3)).inputs


def with_mechanism(mechanism, model=network):
    return lambda classes: methods.learner(model(classes), optax.adam(0.1), mechanism)


def test_csqn_has_the_same_penalty_and_none_on_new_outputs():
    make = with_mechanism(csqn := methods.csqn(pairs=2))
    state = trained(make, spec_of(2, 1))[0]
    grown = methods.grow(make(4), state, spec_of(4, 2), jax.random.key(5))
    old, new = (
        csqn.penalty(x.mechanisms["csqn"], jax.tree.map(lambda w: w + 0.5, x.params))
        for x in (state, grown)
    )
    assert old > 1
    close(new, old, 1e-5)


def test_gem_keeps_the_lowest_ranks_of_its_smaller_share():
    make = with_mechanism(methods.gem(4))
    state = trained(make, spec_of(2, 1))[0]
    memory = methods.grow(make(2), state, spec_of(2, 2), KEY).mechanisms["gem"]
    assert memory.examples.mask.tolist() == [[True, True], [False, False]]
    close(memory.examples.inputs[0], state.mechanisms["gem"].examples.inputs[0, :2])


@pytest.mark.parametrize(
    "make",
    [
        with_mechanism(methods.icarl(8)),
        pytest.param(with_mechanism(methods.bic(8)), marks=pytest.mark.slow),
        with_mechanism(methods.coda_prompt(2, 1, 1), tiny_transformer),
    ],
)
def test_those_that_the_contracts_small_sizes_refuse_keep_their_logits(make):
    state, inputs = trained(make, spec_of(2, 2))
    grown = methods.grow(make(4), state, spec_of(4, 2), KEY)
    before = jax.jit(make(2).predict)(state, inputs)
    close(jax.jit(make(4).predict)(grown, inputs)[:, :2], before, 1e-6)


@pytest.mark.parametrize(("outputs", "copies"), [(3, True), (2, False)])
def test_where_all_outputs_train_new_ones_copy_a_spare_and_stored_logits_stay_low(outputs, copies):
    def make(n):
        return methods.learner(network(n), optax.sgd(0.1), methods.der(6), active_classes="all")

    state = trained(make, spec_of(outputs, 1))[0]
    grown = methods.grow(make(6), state, spec_of(6, 1), KEY)
    old, new = (x.params["layers_2"]["kernel"] for x in (state, grown))
    close(new[:, :outputs], old)
    assert (new[:, 5] == old[:, -1]).all() == copies
    old, new = (x.mechanisms["der"].examples.extras for x in (state, grown))
    close((new[:, :outputs], new[:, 5]), (old, old.min(1)))


FLAT = methods.Mechanism("flat", init=lambda spec, context: jnp.zeros(3 * spec.num_classes))


@pytest.mark.parametrize(
    ("make", "before", "after", "why"),
    [
        (with_mechanism(FLAT), (2, 1), (4, 1), r"mechanisms/flat .* \(6,\) to \(12,\).* grow hook"),
        (with_mechanism(methods.er()), (4, 2), (2, 2), "cannot shrink"),
        (with_mechanism(methods.pah()), (2, 1, "task"), (2, 2, "task"), "task_classes"),
        (
            with_mechanism(methods.coda_prompt(2, 1, 1), tiny_transformer),
            *((2, 1), (2, 2), "shared its pool out among 1 tasks"),
        ),
        (
            with_mechanism(methods.er(), lambda n: models.mlp(n, (3 * n,))),
            *((2, 1), (4, 1), "head alone"),
        ),
    ],
)
def test_what_cannot_grow_says_why(make, before, after, why):
    def grown():
        state = make(before[0]).init(KEY, spec_of(*before))
        return methods.grow(make(after[0]), state, spec_of(*after), KEY)

    with pytest.raises(InputError, match=why):
        jax.eval_shape(grown)


def test_capacity_doubles_and_only_when_it_must():
    spec = spec_of(3, 2)
    found = [spec.with_room_for(num_classes=n).num_classes for n in (1, 3, 4, 6, 7, 100)]
    assert found == [3, 3, 6, 6, 12, 192]
    assert spec.with_room_for(num_tasks=3) == spec_of(3, 4)


def test_it_maps_over_seeds_and_a_gradient_passes_it():
    make, keys = with_mechanism(methods.l2_init()), jax.random.split(KEY, 2)

    def grown(key, scale=1.0):
        state = make(2).init(key, spec_of(2, 1))
        state = state._replace(params=optax.tree.scale(scale, state.params))
        return methods.grow(make(4), state, spec_of(4, 1), key).params["layers_2"]["kernel"]

    chex.assert_trees_all_close(jax.vmap(grown)(keys)[1], grown(keys[1]), atol=1e-6)
    close(jax.grad(lambda s: grown(KEY, s).sum())(1.0), grown(KEY)[:, :2].sum(), 1e-5)
