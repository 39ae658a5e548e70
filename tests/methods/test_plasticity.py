import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen as nn
from helpers import KEY, batch_of, close, compiled, constant_logits, started

from cljax import InputError, data, methods, models, optim
from cljax.testing._subject import Subject

pytestmark = pytest.mark.usefixtures("x64")
STILL = optax.sgd(0.0)
ONES = data.Batch(jnp.ones((2, 1)), jnp.array([0, 1]))


def with_units(method, activities, outgoing):
    """A state whose hidden units have these values on `ONES`, and these outgoing weights."""
    state = started(method, 2, [0, 1])
    hidden = {"kernel": jnp.array([activities]) / 2, "bias": jnp.array(activities) / 2}
    head = {"kernel": jnp.outer(jnp.array(outgoing), jnp.array([1, -1])), "bias": jnp.zeros(2)}
    return state._replace(params={"layers_1": hidden, "layers_3": head})


def unread(state, reader="layers_3"):
    return np.flatnonzero(~np.asarray(state.params[reader]["kernel"]).any(1)).tolist()


def test_cbp_adds_up_fractions_of_a_replacement():
    method = compiled(methods.learner(models.mlp(2, (64,)), STILL, methods.cbp(1 / 256, 0)))
    state, replaced = started(method, 2, [0, 1]), []
    for _ in range(4):
        state, _ = method.step(state, ONES, KEY)
        replaced.append(len(unread(state)))
    assert replaced == [0, 0, 0, 1]


@pytest.mark.slow
def test_cbp_renews_the_mature_unit_that_contributes_least_and_forgets_its_moments():
    method = compiled(methods.learner(models.mlp(2, (4,)), optax.adam(0.0), methods.cbp(0.25, 1)))
    # The third is neither the quietest nor the least read, but its product is the lowest.
    start = with_units(method, [0.1, 9.0, 0.5, 2.0], [9.0, 0.1, 0.5, 2.0])
    young, _ = method.step(start, ONES, KEY)
    close(young.params, start.params)
    state, _ = method.step(young, ONES, KEY)
    hidden, old = state.params["layers_1"], start.params["layers_1"]
    assert unread(state) == [2] and hidden["bias"].tolist() == [0.05, 4.5, 0, 1]
    assert (hidden["kernel"] != old["kernel"]).tolist() == [[False, False, True, False]]
    moments = state.opt_state[0].nu
    for x in (moments["layers_1"]["kernel"][0], moments["layers_3"]["kernel"][:, 0]):
        assert (x == 0).tolist() == [False, False, True, False]
    # It is now the least useful by far, and is safe while it is young.
    for _ in range(2):
        state, _ = method.step(state, ONES, KEY)
    assert state.mechanisms["cbp"][0].age.tolist() == [4, 4, 0, 4]


def test_cbp_corrects_a_young_units_utility_for_its_age():
    method = compiled(methods.learner(models.mlp(2, (2,)), STILL, methods.cbp(0.5, 0)))
    state = with_units(method, [2.0, 1.0], [1.0, 1.0])
    (units,) = state.mechanisms["cbp"]
    settled = units._replace(utility=jnp.array([0.0, 1.0]), age=jnp.array([0, 5000], jnp.int32))
    assert unread(method.step(state._replace(mechanisms={"cbp": [settled]}), ONES, KEY)[0]) == [1]


def test_redo_renews_the_dormant_units_at_each_check():
    method = compiled(methods.learner(models.mlp(2, (3,)), STILL, methods.redo(0.1, every=2)))
    state, found = with_units(method, [0.15, 1.85, 4.0], [1.0, 1.0, 1.0]), []
    for _ in range(2):
        state, _ = method.step(state, ONES, KEY)
        found.append(unread(state))
    assert found == [[], [0]]


@pytest.mark.parametrize(("window", "expected"), [(1, [0]), (2, []), (5, [])])
def test_redo_looks_at_its_window_alone(window, expected):
    method = compiled(methods.learner(models.mlp(2, (2,)), STILL, methods.redo(0.0, 3, window)))
    state = with_units(method, [1.0, 1.0], [1.0, 1.0])
    state.params["layers_1"] = {"kernel": jnp.array([[1.0, 0.0]]), "bias": jnp.array([0.0, 1.0])}
    for sign in (1, 1, -1):
        state, _ = method.step(state, ONES._replace(inputs=sign * ONES.inputs), KEY)
    assert unread(state) == expected


@pytest.mark.slow
def test_renewing_a_silent_channel_leaves_a_convnets_outputs_as_they_were():
    model = models.convnet(2, (), (3, 4))
    method = compiled(methods.learner(model, STILL, methods.redo(0.0, every=1)))
    batch = data.Batch(jax.random.normal(KEY, (4, 8, 8, 1)), jnp.array([0, 1, 0, 1]))
    start = method.init(KEY, data.Spec(batch.inputs[0], 2, 1))
    for name in ("layers_0", "layers_3"):
        start.params[name]["bias"] = (start.params[name]["bias"] + 9).at[1].set(-1e3)
    state, _ = method.step(start, batch, KEY)
    assert unread(state, "layers_7") == [1, 5, 9, 13] and state.params["layers_0"]["bias"][1] == 0
    old = start._replace(classes=state.classes)
    close(method.predict(state, batch.inputs), method.predict(old, batch.inputs))


@pytest.mark.parametrize("mechanism", [methods.cbp(), methods.redo()])
@pytest.mark.parametrize("model", [models.mlp(2, ()), nn.Dense(2), constant_logits([0, 0])])
def test_a_model_whose_units_cannot_be_found_is_refused(mechanism, model):
    with pytest.raises(InputError, match=f"{mechanism.name} needs a flax Sequential"):
        started(methods.learner(model, STILL, mechanism), 2)


def test_shrink_and_perturb_by_hand():
    mechanism = methods.shrink_perturb(0.25, 0.1, every=2)
    method = compiled(methods.learner(constant_logits([1, 1]), STILL, mechanism))
    state, found = started(method, 2, [0, 1])._replace(params=jnp.full(2, 2.0)), []
    for _ in range(2):
        state, _ = method.step(state, batch_of([0, 1]), KEY)
        found.append(state.params[0])
    close(found, [2.0, 1.6])


@pytest.mark.slow
def test_l2_init_by_hand_and_its_anchor_never_moves():
    method = methods.learner(constant_logits([1, 1]), optax.sgd(0.1), methods.l2_init(0.5))
    state = started(method, 2, [0, 1])._replace(params=jnp.full(2, 3.0))
    state, _ = method.step(state, batch_of([0, 1]), KEY)
    close((state.params, state.mechanisms["l2_init"]), (np.full(2, 2.9), np.ones(2)))


def test_cbp_leaves_a_units_mean_output_in_the_next_bias():
    method = compiled(methods.learner(models.mlp(2, (2,)), STILL, methods.cbp(0.5, 2)))
    state = with_units(method, [0.5, 3.0], [2.0, 1.0])
    for _ in range(3):
        state, _ = method.step(state, ONES, KEY)
    assert unread(state) == [0]
    close(state.params["layers_3"]["bias"], np.array([1.0, -1.0]))
    close(method.predict(state, ONES.inputs)[0], np.array([4.0, -4.0]))


def renewing(name):
    """It renews the less useful of two units in the 40th step, and none for long after."""
    return methods.cbp(0.01, 39) if name == "cbp" else methods.redo(0.9, every=40)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "optimizer"),
    [
        ("cbp", optax.adam(1e-3)),
        ("redo", optax.adam(1e-3)),
        ("redo", optax.chain(optax.clip(0.3), optax.adamw(1e-3, 0.5, 0.9, weight_decay=0.5))),
        ("cbp", optax.inject_hyperparams(optax.adamax)(1e-3)),
    ],
)
def test_a_renewed_unit_steps_as_under_a_new_optimiser_and_the_others_go_on(name, optimizer):
    gradient = {"layers_1": {"kernel": np.ones((1, 2)), "bias": np.ones(2)}}
    gradient["layers_3"] = {"kernel": np.ones((2, 2)), "bias": np.ones(2)}

    def gradient_at(number):
        return optax.tree.scale(0.2 + 0.1 * jnp.sin(number), gradient)

    script = methods.Mechanism(
        "script",
        init=lambda spec, context: jnp.zeros(()),
        gradients=lambda number, _, step: gradient_at(number),
        observe=lambda number, step: number + 1,
    )
    method = compiled(methods.learner(models.mlp(2, (2,)), optimizer, script, renewing(name)))
    state = with_units(method, [0.5, 9.0], [0.5, 9.0])
    if name == "cbp":
        state.mechanisms["cbp"][0] = state.mechanisms["cbp"][0]._replace(owed=jnp.array(0.99))
    for _ in range(40):
        state, _ = method.step(state, ONES, KEY)
    assert unread(state) == [0]

    def optax_alone(opt_state, params=state.params):
        for number in range(40, 45):
            updates, opt_state = optimizer.update(gradient_at(number), opt_state, params)
            params = optax.apply_updates(params, updates)
        return params

    new, old = optax_alone(optimizer.init(state.params)), optax_alone(state.opt_state)
    for _ in range(5):
        state, _ = method.step(state, ONES, KEY)
    for unit, expected in enumerate([new, old]):
        for pick in (lambda p: p["layers_1"], lambda p: p["layers_3"]["kernel"].T):
            close(*jax.tree.map(lambda x, i=unit: x[..., i], (pick(state.params), pick(expected))))


def test_a_renewed_units_step_is_the_rate_under_hcgd_too():
    optimizer = optim.hcadam(optax.adam(1e-3), rate=1e-9)
    method = compiled(methods.learner(models.mlp(2, (2,)), optimizer, renewing("redo")))
    state, batch = with_units(method, [0.5, 9.0], [0.05, 0.1]), ONES
    for _ in range(40):
        state, _ = method.step(state, batch, KEY)
    state.params["layers_1"]["kernel"] = abs(state.params["layers_1"]["kernel"])  # so it fires
    state, _ = method.step(state, batch, KEY)
    close(abs(state.params["layers_3"]["kernel"][0]) * 1e3, np.ones(2), 1e-3)


@pytest.mark.parametrize("name", ["cbp", "redo"])
def test_a_renewed_units_normalisation_is_new_too(name):
    model = nn.Sequential([nn.Dense(2), nn.BatchNorm(), nn.relu, nn.Dense(2)])
    mechanism = methods.cbp(0.5, 0) if name == "cbp" else methods.redo(0.1, every=1)
    method = compiled(methods.learner(model, STILL, mechanism))
    state = started(method, 2, [0, 1])
    state.params["layers_1"] = {"scale": jnp.array([0.1, 2.0]), "bias": jnp.array([-9.0, 9.0])}
    worn = jax.tree.map(lambda x: x + 3, state.model_state)
    state, _ = method.step(state._replace(model_state=worn), ONES, KEY)
    close(state.params["layers_1"], {"scale": np.array([1, 2.0]), "bias": np.array([0, 9.0])})
    mean, variance = jax.tree.leaves(state.model_state)
    assert (mean[0], variance[0]) == (0, 1) and min(mean[1], variance[1]) > 2


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("name", ["cbp", "redo", "gem", "shrink-perturb", "lwf", "bic"])
def test_an_accelerators_masks_give_what_a_cpus_branches_do(name, monkeypatch):
    expected = Subject(name, {}).reference
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *xs, default, cpu: default(*xs))
    found = Subject(name, {}).reference
    close(found, expected)
