import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen as nn
from flax import nnx
from helpers import KEY, blobs, central_difference, close, compiled

from cljax import data, methods, models, training

pytestmark = pytest.mark.usefixtures("x64")
TIGHT = {"tol": 1e-13, "max_steps": 2000}


@pytest.mark.slow
def test_fisher_equilibrium_and_update_equal_the_authors(reference_data):
    d = np.load(reference_data / "efc-step.npz")

    def tree(name):
        return {
            f"layers_{2 * i + 1}": {"kernel": d[f"{name}_w{i}"], "bias": d[f"{name}_b{i}"]}
            for i in range(3)
        }

    model = models.mlp(4, (8, 8))
    efc = methods.efc(1.0, 0.1, quorum=1.0, **TIGHT)
    method = compiled(methods.learner(model, optax.sgd(1.0), efc, methods.freeze_head()))
    first, second = (data.Task.from_arrays(d[f"x_{t}"], d[f"y_{t}"], i) for i, t in enumerate("ab"))
    state = method.init(KEY, data.Spec(d["x_a"][0], 4, 2))._replace(params=tree("anchor"))
    state = method.end_task(method.begin_task(state, first, KEY), first, KEY)
    close(state.mechanisms["efc"].fisher, tree("fisher"), 1e-10)

    settings = {"fisher": tree("fisher"), "anchor": tree("anchor"), "target_rate": 0.1, **TIGHT}
    settle = jax.jit(
        lambda params: methods.efc_equilibrium(model, params, d["x_b"], d["y_b"], **settings)
    )
    found = settle(tree("now"))
    close(found.activities, tuple(d[f"activity_{i}"] for i in range(3)), 1e-10)

    state = method.begin_task(state._replace(params=tree("now")), second, KEY)
    after, info = method.step(state, data.Batch(d["x_b"], d["y_b"]), KEY)
    close(optax.tree.sub(state.params, after.params), tree("grad"), 1e-10)
    assert info["converged"] == 1


def problem(model, shape=(5,), size=4):
    """Parameters that have left an anchor, and a batch."""
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(size, *shape)), np.arange(size) % 3
    model = model if isinstance(model, models.Model) else models.from_linen(model)
    params, _ = jax.jit(model.init)(KEY, data.Spec(x[0], 3, 2))
    anchor = jax.tree.map(lambda p: p + 0.1 * rng.normal(size=p.shape), params)
    fisher = jax.tree.map(lambda p: rng.uniform(size=p.shape), params)
    return params, x, y, {"fisher": fisher, "anchor": anchor}


@pytest.mark.slow
def test_each_layer_may_have_its_own_beta():
    """A β of 0 is the same as a layer that has not left its anchor."""
    model = models.mlp(3, (6,), activation="tanh")
    params, x, _, memory = problem(model)
    still = memory | {"anchor": memory["anchor"] | {"layers_1": params["layers_1"]}}
    logits = methods.efc_logits(model, params, x, beta=[0.0, 0.7], **memory)
    close(logits, methods.efc_logits(model, params, x, beta=0.7, **still))
    assert abs(logits - methods.efc_logits(model, params, x, beta=0.7, **memory)).max() > 1e-4
    with pytest.raises(ValueError, match="3 values, but 2 layers"):
        methods.efc_logits(model, params, x, beta=np.ones(3), **memory)
    with pytest.raises(ValueError, match="beta must be"):
        methods.efc([1.0, -1.0])


@pytest.mark.parametrize("gain", ["bounded", "exp"])
def test_equilibrium_satisfies_the_equations_written_out_in_numpy(gain):
    model = models.mlp(3, (6,), activation="tanh")
    params, x, y, memory = problem(model)
    settings = {"beta": 0.7, "target_rate": 0.2, "gain": gain, "damping": 0.7} | memory | TIGHT
    found = jax.jit(lambda p: methods.efc_equilibrium(model, p, x, y, **settings))(params)
    assert found.converged.all()
    g = np.exp if gain == "exp" else lambda s: 1 + 0.1 * np.tanh(s)

    def layer(name, below):
        p, f, a = (jax.tree.map(np.asarray, t[name]) for t in (params, *memory.values()))
        pull = {k: f[k] * (p[k] - a[k]) for k in p}
        norm = np.sqrt((f["kernel"] ** 2).sum(0) + f["bias"] ** 2 + 1e-8)
        return below @ p["kernel"] + p["bias"], -0.7 * (
            below @ pull["kernel"] + pull["bias"]
        ) / norm

    hidden, out = map(np.asarray, found.activities)
    (v1, gamma1), (v2, gamma2) = layer("layers_1", x), layer("layers_3", hidden)
    p = np.asarray(jax.nn.softmax(layer("layers_3", np.tanh(v1))[0]))
    u = 2 * (p + 0.2 * (np.eye(3)[y] - p) - np.asarray(jax.nn.softmax(out)))
    psi = u @ np.asarray(params["layers_3"]["kernel"]).T * (1 - np.tanh(v1) ** 2)
    lifted = g(np.sign(v1) * (psi + gamma1)) * np.tanh(v1)
    close((hidden, out, found.control), (lifted, g(u + gamma2) * v2, u))


def unrolled(params, x, y, memory, beta, rate):
    """The same dynamics for one hidden layer, as a loop that autodiff can see through."""

    def layer(name, below):
        p, f, a = params[name], memory["fisher"][name], memory["anchor"][name]
        pull = {k: f[k] * (p[k] - a[k]) for k in p}
        norm = jnp.sqrt((f["kernel"] ** 2).sum(0) + f["bias"] ** 2 + 1e-8)[None]
        push = below @ pull["kernel"] + pull["bias"][None]
        return below @ p["kernel"] + p["bias"][None], -beta * push / norm

    v1, gamma1 = layer("layers_1", x)
    free = layer("layers_3", jax.nn.softplus(v1))[0]
    target = (1 - rate) * jax.nn.softmax(free) + rate * jax.nn.one_hot(y, 3)

    def sweep(out, _):
        u = 2 * (target - jax.nn.softmax(out))
        psi = u @ params["layers_3"]["kernel"].T * jax.nn.sigmoid(v1)
        v2, gamma2 = layer("layers_3", (1 + 0.1 * jnp.tanh(psi + gamma1)) * jax.nn.softplus(v1))
        return (1 + 0.1 * jnp.tanh(u + gamma2)) * v2, None

    return jax.lax.scan(sweep, free, length=200)[0]


@pytest.mark.slow
def test_gradients_through_the_equilibrium_match_differences_and_an_unrolled_loop():
    model = models.mlp(3, (6,), activation="softplus")
    params, x, y, memory = problem(model)

    @jax.jit
    def implicit(beta, rate, params):
        settings = {"beta": beta, "target_rate": rate, **memory, **TIGHT}
        return jnp.sin(
            methods.efc_equilibrium(model, params, x, y, **settings).activities[-1]
        ).sum()

    def explicit(beta, rate, params):
        return jnp.sin(unrolled(params, x, y, memory, beta, rate)).sum()

    gradients = jax.jit(jax.grad(implicit, (0, 1, 2)))(0.8, 0.3, params)
    assert min(abs(gradients[0]), abs(gradients[1])) > 1e-3
    close(gradients, jax.jit(jax.grad(explicit, (0, 1, 2)))(0.8, 0.3, params))
    close(gradients[0], central_difference(lambda b: implicit(b, 0.3, params), 0.8), 1e-7)
    close(gradients[1], central_difference(lambda r: implicit(0.8, r, params), 0.3), 1e-7)
    close(jax.jit(jax.jacfwd(implicit, 1))(0.8, 0.3, params), gradients[1])


def update(model, params, x, y, **settings):
    @jax.jit
    def both(params):
        found = methods.efc_equilibrium(model, params, x, y, target_rate=0.2, **TIGHT | settings)
        return methods.efc_gradient(model, params, x, found), found

    return both(params)


@pytest.mark.parametrize("gain", ["bounded", "exp"])
@pytest.mark.parametrize("controller", ["proportional", "newton", "one-shot"])
def test_the_update_does_not_depend_on_the_signs_of_the_activities(gain, controller):
    """Negating a tanh unit's weights, in and out, leaves the same function, so the same step."""
    model = models.mlp(3, (6,), activation="tanh")
    params, x, y, memory = problem(model)

    def mirrored(tree):
        head = tree["layers_3"] | {"kernel": -tree["layers_3"]["kernel"]}
        return {"layers_1": jax.tree.map(jnp.negative, tree["layers_1"]), "layers_3": head}

    @jax.jit
    def step(params, anchor):
        options = {"gain": gain, "controller": controller, "damping": 0.7, "beta": 0.3}
        gradient, found = update(model, params, x, y, **options, **memory | {"anchor": anchor})
        return gradient, found.converged

    gradient, converged = step(params, memory["anchor"])
    assert converged.all()
    close(step(mirrored(params), mirrored(memory["anchor"]))[0], mirrored(gradient))


@pytest.mark.parametrize("gain", ["bounded", "exp"])
def test_one_shot_follows_the_error_when_every_logit_is_negative(gain):
    model = models.mlp(3, (6,), activation="tanh")
    params, x, y, _ = problem(model)
    params["layers_3"]["bias"] -= 1000
    _, found = jax.jit(lambda p: update(model, p, x, y, controller="one-shot", gain=gain))(params)
    error = found.target - jax.nn.softmax(found.logits)
    assert ((found.control * error).sum(1) > 0).all()
    close(found.activities[-1] - found.logits + 0.0017 * found.control, error, 1e-5)


class Block(nn.Module):
    @nn.compact
    def __call__(self, x):
        x += nn.MultiHeadDotProductAttention(2)(nn.LayerNorm()(x))
        return x + nn.Dense(x.shape[-1])(nn.gelu(nn.Dense(32)(nn.LayerNorm()(x))))


SIGNED = {
    "tanh": lambda: models.mlp(10, (50, 50), activation="tanh"),
    "transformer": lambda: nn.Sequential(
        [lambda x: x[..., 0], nn.Dense(16), Block(), lambda x: x.reshape(len(x), -1), nn.Dense(10)]
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("controller", ["proportional", "one-shot"])
@pytest.mark.parametrize(("name", "least"), [("tanh", 0.85), ("transformer", 0.7)])
def test_networks_with_negative_activities_learn_the_digits(name, least, controller):
    """With this random, frozen head, backpropagation takes the transformer to 0.87."""
    efc = methods.efc(controller=controller, proportional=0.2, max_steps=20)
    method = methods.learner(SIGNED[name](), optax.adam(3e-3), efc, methods.freeze_head())
    stream = data.split(data.load("digits"), 1)
    result = training.run(method, stream, epochs=5, batch_size=32, progress=False)
    assert result.accuracy[0, 0, 0] > least


def test_a_convolution_over_the_whole_image_learns_as_a_dense_layer_does():
    def flatten(x):
        return x.reshape(len(x), -1)

    conv = nn.Sequential([nn.Conv(6, (3, 3), padding="VALID"), nn.tanh, flatten, nn.Dense(3)])
    dense = nn.Sequential([flatten, nn.Dense(6), nn.tanh, nn.Dense(3)])
    params, x, y, memory = problem(conv, (3, 3, 2))

    def as_dense(tree):
        first = {**tree["layers_0"], "kernel": tree["layers_0"]["kernel"].reshape(18, 6)}
        return {"layers_1": first, "layers_3": tree["layers_3"]}

    expected, _ = update(
        dense, as_dense(params), x, y, **{k: as_dense(v) for k, v in memory.items()}
    )
    close(as_dense(update(conv, params, x, y, **memory)[0]), expected)


@pytest.mark.slow
def test_pools_norms_and_dropout_settle_and_every_layer_learns():
    def pool(x):
        return nn.avg_pool(x, (2, 2), (2, 2))

    def mean(x):
        return x.mean((1, 2))

    layers = [nn.Conv(4, (3, 3)), nn.gelu, pool, nn.LayerNorm(), nn.Dropout(0.5)]
    model = nn.Sequential([*layers, nn.Conv(3, (1, 1)), mean])
    params, x, y, memory = problem(model, (4, 4, 2))
    gradient, found = update(model, params, x, y, **memory)
    assert found.converged.all()
    assert [r.shape for r in found.activities] == [(4, 4, 4, 4), (4, 2, 2, 4), (4, 3)]
    close(found.logits, jax.jit(models.from_linen(model).apply)(params, {}, x, y, None)[0].logits)
    assert all(abs(g).max() > 1e-6 for g in jax.tree.leaves(gradient))


def test_an_nnx_sequence_learns_as_the_linen_one_does():
    linen = nn.Sequential([nn.Dense(6), nn.tanh, nn.Dense(3)])
    other = models.from_nnx(
        lambda r: nnx.Sequential(nnx.Linear(5, 6, rngs=r), nnx.tanh, nnx.Linear(6, 3, rngs=r))
    )
    params, x, y, memory = problem(other)

    def as_linen(tree):
        return {f"layers_{i}": layer for i, layer in tree.items()}

    expected, _ = update(
        linen, as_linen(params), x, y, **{k: as_linen(v) for k, v in memory.items()}
    )
    close(as_linen(update(other, params, x, y, **memory)[0]), expected)


@pytest.mark.slow
def test_an_example_that_overflows_adds_nothing_to_the_update_or_its_derivative():
    model = models.mlp(3, (6,))
    params, x, y, memory = problem(model)
    x = np.concatenate([0.1 * x[:3], 1e4 * x[3:]])

    def size(beta, n):
        gradient, found = update(
            model, params, x[:n], y[:n], beta=beta, gain="exp", damping=0.5, **memory
        )
        return n**2 * optax.tree.norm(gradient, squared=True), found.converged

    (value, converged), slope = jax.value_and_grad(size, has_aux=True)(1.0, 4)
    assert converged.tolist() == [True, True, True, False]
    (expected, _), expected_slope = jax.value_and_grad(size, has_aux=True)(1.0, 3)
    close((value, slope), (expected, expected_slope))


@pytest.mark.slow
def test_a_large_batch_settles_as_its_halves_do():
    model = models.mlp(3, (6,))
    params, x, y, memory = problem(model, size=64)
    whole = update(model, params, x, y, tol=1e-6, **memory)[1]
    halves = [
        update(model, params, x[h], y[h], tol=1e-6, **memory)[1] for h in np.split(np.arange(64), 2)
    ]
    assert whole.steps.max() > np.sort(whole.steps)[-17]  # some were left to go on alone
    close(whole, jax.tree.map(lambda *xs: np.concatenate(xs), *halves))


@pytest.mark.slow
def test_a_later_fisher_is_scaled_to_the_norm_of_the_earlier_ones():
    stream = data.split(blobs(), 2)
    both = methods.efc(), methods.oewc(decay=0.0)  # the second holds the latest Fisher
    method = methods.learner(models.mlp(6, (5,)), optax.sgd(0.1), *both)
    state, kept = jax.jit(method.init)(KEY, stream.spec), []
    for task in stream.train:
        state = jax.jit(method.end_task)(method.begin_task(state, task, KEY), task, KEY)
        kept.append(state.mechanisms["oewc"].fisher)
    ratio = optax.tree.norm(kept[0]) / optax.tree.norm(kept[1])
    close(state.mechanisms["efc"].fisher, optax.tree.add_scale(kept[0], ratio, kept[1]))


@pytest.mark.slow
def test_a_low_share_of_convergence_is_reported_and_warns():
    efc = methods.efc(max_steps=1, tol=1e-12)
    method = methods.learner(models.mlp(6, (5,)), optax.sgd(0.1), efc)
    with pytest.warns(training.ConvergenceWarning, match="seed 0, only 0% .* task 0"):
        result = training.run(method, data.split(blobs(), 1), progress=False)
    assert result.info["converged"].tolist() == [[0]]


def test_a_model_that_is_no_sequence_is_refused():
    with pytest.raises(ValueError, match="sequence of layers"):
        methods.efc_equilibrium(nn.Dense(3), {}, jnp.ones((1, 2)), jnp.zeros(1, int))


def test_every_product_in_the_dynamics_asks_for_full_precision():
    model = models.mlp(3, (6, 6))
    params, x, y, memory = problem(model)
    settle = jax.jit(lambda p: methods.efc_equilibrium(model, p, x, y, anderson=2, **memory))
    products = [
        line for line in settle.lower(params).as_text().splitlines() if "dot_general" in line
    ]
    assert len(products) > 6
    assert all("HIGHEST" in line for line in products)
