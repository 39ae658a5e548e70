import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import KEY, close
from scipy.optimize import BFGS, SR1

from cljax import data, methods, models
from cljax.methods._regularisation.csqn import _reduce, bfgs, positive_part, sr1

pytestmark = pytest.mark.usefixtures("x64")

RNG = np.random.default_rng(0)
DIAGONAL, S, ROOT = RNG.uniform(0.1, 0.3, 7), RNG.normal(size=(4, 7)), RNG.normal(size=(7, 7))
HESSIAN = ROOT @ ROOT.T + np.diag(DIAGONAL)


def scipys(strategy, hessian):
    strategy = strategy(init_scale=np.diag(DIAGONAL))
    strategy.initialize(7, "hess")
    for s in S:
        strategy.update(s, hessian @ s)
    return strategy.get_matrix()


def square(rows):
    rows = np.reshape(rows, (-1, rows.shape[-1]))
    return rows.T @ rows


def best(matrix, rank):
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 0))[:, -rank:] @ vectors[:, -rank:].T


@pytest.mark.slow
def test_the_updates_are_scipys():
    y = S @ HESSIAN
    close(np.diag(DIAGONAL) + square(sr1(DIAGONAL, S, y, 1e-12)), scipys(SR1, HESSIAN))
    plus, minus = bfgs(jnp.array(DIAGONAL), jnp.array(S), jnp.array(y), 1e-12)
    correction = scipys(BFGS, HESSIAN) - np.diag(DIAGONAL)
    close(square(plus) - square(minus), correction)
    close(square(positive_part(plus, minus)), best(correction, 4), 1e-8)


@pytest.mark.slow
def test_a_repeated_pair_and_negative_curvature_are_skipped():
    twice = S[[0, 1, 0, 2]]
    once, again = (sr1(DIAGONAL, s, s @ HESSIAN, 1e-10) for s in (S[:3], twice))
    close(square(again), square(once))
    for update in (sr1, bfgs):
        assert not update(jnp.array(DIAGONAL), jnp.array(S), jnp.array(-S @ HESSIAN), 1e-12).any()


def test_the_reductions():
    tasks = RNG.normal(size=(7, 1, 2, 9))

    def after(count, reduction, blocks):
        rows, reduce = jnp.zeros((blocks, 1, 2, 9)), jax.jit(_reduce, static_argnums=3)
        for finished in range(count):
            rows = reduce(rows, tasks[finished], finished, reduction)
        return [square(block) for block in rows]

    a, b, c, d, e, f, g = map(square, tasks)
    close(after(2, "none", 3), [a, b, 0 * a])
    close(after(3, "latest", 1), [c])
    close(after(3, "truncate", 1), [best(best(a + b, 2) + c, 2)])
    first_four = best(best(a + b, 2) + best(c + d, 2), 2)
    close(after(4, "tree", 3), [0 * a, 0 * a, first_four])
    close(after(7, "tree", 3), [g, best(e + f, 2), first_four])


@pytest.mark.slow
@pytest.mark.parametrize(("update", "size"), [("sr1", 4), ("bfgs", 1)])
def test_with_enough_pairs_the_penalty_is_the_old_tasks_loss_to_second_order(update, size):
    """Least squares, whose Hessian is XᵀX / N. BFGS keeps only its last pair exactly."""
    x = np.random.default_rng(1).normal(size=(40, size)) @ (np.eye(size) + 0.5)
    model = models.from_function(lambda key: jnp.full(size, 0.01), lambda w, x: (x @ w)[:, None])
    mechanism = methods.csqn(1.0, size, update=update)
    method = methods.learner(model, optax.sgd(0), mechanism, loss=lambda z, *_: 0.5 * z[:, 0] ** 2)
    task = data.Task.from_arrays(x, np.zeros(40, int))
    state = method.begin_task(method.init(KEY, data.Spec(x[0], 1, 2)), task, KEY)
    own = jax.jit(method.end_task)(state, task, KEY).mechanisms["csqn"]
    close(jax.jit(jax.hessian(mechanism.penalty, 1))(own, state.params), x.T @ x / 40, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("update", "reduction"), [("bfgs", "truncate"), ("sr1", "tree")])
def test_a_reduced_correction_has_its_true_derivative(update, reduction):
    @jax.jit
    @jax.value_and_grad
    def through(t):
        rows, s = jnp.zeros((2, 1, 2, 7)), jnp.array(S)
        for i, part in enumerate((s[:2], s[2:], s[1:3])):
            args = t * jnp.array(DIAGONAL), part, part @ HESSIAN, 1e-12
            new = {"sr1": sr1, "bfgs": bfgs}[update](*args)
            new = positive_part(*new) if update == "bfgs" else new
            rows = _reduce(rows[: 1 + (reduction == "tree")], new[None], i, reduction)
        return jnp.sum((rows @ ROOT[0]) ** 2)

    close(through(1.0)[1], (through(1 + 1e-5)[0] - through(1 - 1e-5)[0]) / 2e-5, 1e-5)
