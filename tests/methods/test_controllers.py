"""The problem that the EFC poster states, against SciPy on a network written out in NumPy."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import KEY, central_difference, close, four_devices
from jax.sharding import PartitionSpec as P
from scipy import optimize, special

from cljax import data, methods, models

pytestmark = pytest.mark.usefixtures("x64")
SIZES, BETA, RATE = (4, 6, 5, 3), 0.7, 0.3
NAMES = "layers_1", "layers_3", "layers_5"
SIGMA = {"softplus": lambda v: np.logaddexp(0, v), "relu": lambda v: np.maximum(v, 0)}
STATED = {"gain": "exp", "controller": "newton", "tol": 1e-12, "max_steps": 200}


def draw(rng, scale=1.0):
    return {
        name: {"kernel": scale * rng.normal(size=(m, n)), "bias": scale * rng.normal(size=n)}
        for name, m, n in zip(NAMES, SIZES, SIZES[1:], strict=False)
    }


RNG = np.random.default_rng(0)
PARAMS, X, Y = draw(RNG, 0.7), RNG.normal(size=(64, 4)), np.arange(64) % 3
MEMORY = {
    "fisher": jax.tree.map(abs, draw(RNG)),
    "anchor": jax.tree.map(np.add, PARAMS, draw(RNG, 0.1)),
}


def layer(name, below, params=PARAMS):
    """v and γ."""
    p, f, a = params[name], MEMORY["fisher"][name], MEMORY["anchor"][name]
    push = below @ (f["kernel"] * (p["kernel"] - a["kernel"])) + f["bias"] * (p["bias"] - a["bias"])
    norm = np.sqrt((f["kernel"] ** 2).sum(0) + f["bias"] ** 2 + 1e-8)
    return below @ p["kernel"] + p["bias"], -BETA * push / norm


def output(psi, x, activation="softplus", params=PARAMS):
    for name, own in zip(NAMES, np.split(psi, np.cumsum(SIZES[1:-1])), strict=True):
        v, gamma = layer(name, x, params)
        x = np.exp(own + gamma) * (v if name == NAMES[-1] else SIGMA[activation](v))
    return x


def least_signal(x, target, activation="softplus", params=PARAMS):
    """min ‖ψ‖² subject to softmax(r_L) = target."""

    def miss(psi):
        return np.diff(output(psi, x, activation, params) - np.log(target))

    return optimize.minimize(
        lambda psi: psi @ psi,
        np.zeros(sum(SIZES[1:])),
        method="SLSQP",
        jac=lambda psi: 2 * psi,
        bounds=optimize.Bounds(-5, 5),
        constraints={"type": "eq", "fun": miss},
        options={"ftol": 1e-15, "maxiter": 60 if activation == "relu" else 500},
    )


@functools.cache
def solver(activation):
    model = models.mlp(3, SIZES[1:-1], activation=activation)

    @jax.jit
    def solve(leak, active):
        options = {"beta": BETA, "target_rate": RATE, "leak": leak, "active": active}
        return methods.efc_equilibrium(model, PARAMS, X, Y, **options, **MEMORY, **STATED)

    return lambda leak, active=True: jax.device_get(solve(leak, np.broadcast_to(active, (64, 3))))


@pytest.mark.slow
def test_psi_is_scipys_solution_of_the_stated_problem():
    found = solver("softplus")(1e-11)
    assert found.converged.all()
    for i in range(6):
        best = least_signal(X[i], found.target[i])
        assert best.fun > 1e-4
        close((np.hstack(found.signals)[i], found.effort[i]), (best.x, best.fun), 1e-6)


@pytest.mark.slow
def test_the_output_error_is_the_leak_times_the_control_and_vanishes_with_it():
    errors = []
    for leak in (1e-1, 1e-5, 1e-7, 1e-9):
        found = solver("softplus")(leak)
        reached = [output(psi, x) for psi, x in zip(np.hstack(found.signals), X, strict=True)]
        error = found.target - special.softmax(reached, 1)
        close(error, leak * found.control, 1e-11)
        errors.append(abs(error).max())
    assert errors[0] > 1e-2 and errors[-1] < 1e-6
    close(errors[2] / errors[3] / 100, 1, 1e-2)


@pytest.mark.slow
def test_with_a_leak_psi_minimises_the_effort_plus_the_divergence():
    found = solver("softplus")(0.1)

    def cost(psi):
        return psi @ psi - 2 * found.target[0] @ special.log_softmax(output(psi, X[0])) / 0.1

    best = optimize.minimize(cost, np.zeros(14), jac="3-point", tol=1e-9)
    close(np.hstack(found.signals)[0], best.x, 1e-6)


def test_an_inactive_class_is_not_controlled():
    active = np.arange(3)[None] != (Y[:, None] + 1) % 3
    found = solver("softplus")(1e-9, active)
    assert found.converged.all() and abs(found.signals[-1][~active]).max() < 1e-20
    close(special.softmax(np.where(active, found.activities[-1], -np.inf), 1), found.target, 1e-6)


@pytest.mark.slow
def test_on_the_kinks_of_relus_the_target_is_still_reached_at_nearly_the_least_effort():
    found = solver("relu")(1e-11)
    assert found.converged.all()
    psi = np.hstack(found.signals)
    reached = [output(own, x, "relu") for own, x in zip(psi, X, strict=True)]
    close(special.softmax(reached, 1), found.target, 1e-8)
    best = [least_signal(X[i], found.target[i], "relu") for i in range(24)]
    excess = abs(np.asarray(found.effort)[:24] / [b.fun for b in best] - 1)
    assert np.median(excess) < 1e-7 and excess.max() < 0.01

    def nearest_kink(psi, x):
        v, gamma = layer(NAMES[0], x)
        return abs(layer(NAMES[1], np.exp(psi[:6] + gamma) * np.maximum(v, 0))[0]).min()

    assert min(nearest_kink(b.x, x) for b, x in zip(best, X, strict=False)) < 1e-5


@pytest.mark.slow
def test_the_preserving_pass_is_the_network_without_a_learning_signal():
    model = models.mlp(3, SIZES[1:-1], activation="softplus")
    found = methods.efc_logits(model, PARAMS, X[:2], beta=BETA, gain="exp", **MEMORY)
    close(found, np.array([output(np.zeros(14), x) for x in X[:2]]))


@pytest.mark.parametrize(("gain", "slope"), [("exp", 1), ("bounded", 0.1)])
def test_the_one_shot_solve_is_the_linear_system_written_out(gain, slope):
    model = models.mlp(3, SIZES[1:-1], activation="softplus")
    options = {"controller": "one-shot", "gain": gain, "beta": BETA, "target_rate": RATE}
    found = jax.jit(lambda: methods.efc_equilibrium(model, PARAMS, X, Y, **options, **MEMORY))()
    rs, gammas, between = [X[0]], [], []
    for name in NAMES:
        v, gamma = layer(name, rs[-1])
        last = name == NAMES[-1]
        rs.append(v if last else np.logaddexp(0, v))
        gammas.append(gamma)
        between.append((PARAMS[name]["kernel"] * (1 if last else special.expit(v))).T)
    j = np.hstack([between[2] @ between[1], between[2], np.eye(3)])
    r, p = slope * np.hstack(rs[1:]), special.softmax(rs[-1])
    aim = RATE * (np.eye(3)[Y[0]] - p) - j @ (np.hstack(gammas) * r)
    routes = j * np.where(r < 0, -1, 1)
    assert (rs[-1] < 0).any()
    u = np.linalg.solve((j * r) @ routes.T + 0.0017 * np.eye(3), aim)
    close((found.control[0], np.hstack(found.signals)[0]), (u, routes.T @ u))
    if gain == "exp":
        close(found.activities[-1][0], output(routes.T @ u, X[0]))


def implicit_update(beta, batch, axis_name=None):
    efc = methods.efc(beta, RATE, leak=1e-11, update="implicit", quorum=1.0, **STATED)
    method = methods.learner(models.mlp(3, SIZES[1:-1], activation="softplus"), optax.sgd(1.0), efc)
    state = method.init(KEY, data.Spec(X[0], 3, 1))
    state = method.begin_task(state, data.Task.from_arrays(X, Y, 0), KEY)
    memory = state.mechanisms["efc"]._replace(**MEMORY)
    state = state._replace(params=PARAMS, mechanisms={"efc": memory})
    return optax.tree.sub(PARAMS, method.step(state, batch, KEY, axis_name=axis_name)[0].params)


@pytest.mark.slow
def test_the_implicit_update_is_the_slope_of_scipys_least_effort_on_any_devices():
    batch = data.Batch(X[:8], Y[:8], np.zeros(8, int), np.arange(8) < 3)
    direction, targets = draw(np.random.default_rng(1)), solver("softplus")(1e-11).target

    def least_effort(step):
        params = jax.tree.map(lambda p, d: p + step * d, PARAMS, direction)
        return np.mean([least_signal(X[i], targets[i], params=params).fun for i in range(3)])

    local = functools.partial(implicit_update, axis_name="i")
    mapped = jax.shard_map(local, mesh=four_devices(), in_specs=(P(), P("i")), out_specs=P())

    @jax.jit
    @jax.value_and_grad
    def along(beta):
        return optax.tree.vdot(mapped(beta, batch), direction)

    slope, second = along(BETA)
    assert min(abs(slope), abs(second)) > 1e-3
    close(slope, central_difference(least_effort, 0.0), 1e-6)
    close(second, central_difference(lambda beta: along(beta)[0], BETA), 1e-6)


def test_a_target_of_the_wrong_shape_is_refused():
    with pytest.raises(ValueError, match=r"logits' shape \(64, 3\), got \(64,\)"):
        methods.efc_equilibrium(models.mlp(3, SIZES[1:-1]), PARAMS, X, Y, target=jnp.ones(64))
