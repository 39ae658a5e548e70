import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from helpers import KEY, close, four_devices
from jax.flatten_util import ravel_pytree
from jax.sharding import PartitionSpec as P

from cljax import losses, models
from cljax.curvature import alignment, diagonal_fisher, fisher_product, full_fisher


@pytest.mark.parametrize("chunk_size", [1, 2, 3])
def test_gradients_are_squared_one_example_at_a_time(chunk_size):
    """Peer fault 1."""

    def logits(w, x):
        return jnp.stack([0 * x, w * x], 1)

    x, y = jnp.array([1.0, 1, 2]), jnp.array([1, 0, 1])
    close(diagonal_fisher(logits, 0.0, x, y, chunk_size=chunk_size), 0.5, 1e-6)


@pytest.mark.parametrize(
    ("kind", "expected", "tol"),
    [("exact", 3 / 16, 1e-5), ("empirical", 9 / 16, 1e-5), ("sampled", 3 / 16, 0.012)],
)
def test_each_kind_uses_the_labels_that_its_name_says(kind, expected, tol):
    """Peer fault 2."""
    x, y = jnp.ones((4000, 2)), jnp.ones(4000, int)
    params = jnp.array([np.log(3), 0])
    found = diagonal_fisher(lambda p, x: x * p[None], params, x, y, kind=kind, key=KEY)
    close(found, np.full(2, expected), tol)


class Awkward(nn.Module):
    """Products that are outer, in several layouts, beside others that only look so."""

    @nn.compact
    def __call__(self, x):
        draw = nn.initializers.normal(0.5)
        x = nn.Dense(3)(x).mean(1)  # over a sequence, so its gradient is a sum of outer products
        tied = nn.Dense(3)
        x = nn.LayerNorm()(tied(nn.tanh(tied(x))))
        x = (self.param("left", draw, (4, 3)) @ x.T).T
        x = jnp.einsum("bi,jik->bjk", x, self.param("cube", draw, (2, 4, 5)))
        self.param("unused", draw, (2,))
        return nn.DenseGeneral(4, axis=(1, 2))(nn.tanh(x))


@pytest.mark.parametrize("kind", ["empirical", "exact"])
@pytest.mark.parametrize(
    "model", [models.convnet(4, (5,), (2,)), Awkward()], ids=["conv", "awkward"]
)
def test_it_equals_the_squares_of_a_full_jacobian(x64, model, kind):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(7, 4, 4, 2)), rng.integers(3, size=7)
    x = x[:, 0] if isinstance(model, Awkward) else x
    mask = np.arange(7) != 2
    params = jax.tree.map(lambda p: p.astype(float), jax.jit(model.init)(KEY, x))

    def logits(params, x):
        return losses.mask_logits(model.apply(params, x), jnp.arange(4) < 3)

    def log_p(params):
        return jax.nn.log_softmax(model.apply(params, x)[:, :3])

    weights = np.eye(3)[y] if kind == "empirical" else np.exp(jax.jit(log_p)(params))
    expected = jax.tree.map(
        lambda j: np.tensordot(weights * mask[:, None] / 6, np.asarray(j) ** 2, 2),
        jax.jit(jax.jacrev(log_p))(params),
    )
    fisher = jax.jit(lambda p: diagonal_fisher(logits, p, x, y, kind=kind, mask=mask, chunk_size=3))
    close(fisher(params), expected)


@pytest.mark.parametrize("kind", ["empirical", "sampled", "exact"])
def test_an_mlps_per_example_gradients_are_never_formed(kind):
    model, x = models.mlp(10, (300, 300)), jax.ShapeDtypeStruct((5000, 300), jnp.float32)
    params = jax.eval_shape(model.init, KEY, x)

    def fisher(params, x):
        labels = jnp.zeros(5000, int)
        return diagonal_fisher(model.apply, params, x, labels, kind=kind, key=KEY, chunk_size=500)

    memory = jax.jit(fisher).lower(params, x).compile().memory_analysis().temp_size_in_bytes
    assert memory < 4 * 500 * 300 * 300 / 5  # a fifth of one layer's, for one chunk


def test_the_default_chunk_shrinks_for_gradients_that_must_be_formed():
    def fisher(w, x):
        return diagonal_fisher(
            lambda w, x: jnp.sin(x * w[None]).reshape(len(x), 2, -1).sum(2), w, x, kind="exact"
        )

    shapes = (jax.ShapeDtypeStruct(shape, jnp.float32) for shape in ((2**21,), (1000, 1)))
    memory = jax.jit(fisher).lower(*shapes).compile().memory_analysis().temp_size_in_bytes
    assert memory < 4 * 1000 * 2**21 / 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs labels"),
        ({"kind": "sampled"}, "needs a key"),
        ({"kind": "exakt"}, "Did you mean 'exact'"),
        ({"labels": np.zeros(3, int)}, r"shape \(2,\)"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        diagonal_fisher(jnp.multiply, 1.0, jnp.ones((2, 2)), **options)


def small_problem():
    """The third example is masked, and is NaN."""
    rng = np.random.default_rng(0)
    x, y, mask = rng.normal(size=(8, 3)), rng.integers(3, size=8), np.arange(8) != 2
    params = {"a": rng.normal(size=(3, 2)), "b": rng.normal(size=(2, 4))}

    def logits(params, x):
        return losses.mask_logits(jnp.tanh(x @ params["a"]) @ params["b"], jnp.arange(4) < 3)

    return logits, params, np.where(mask[:, None], x, np.nan), y, mask


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["empirical", "sampled", "exact"])
def test_the_matrix_its_diagonal_and_its_product_agree_on_any_devices(x64, kind):
    logits, params, x, y, mask = small_problem()
    vector = jax.tree.map(np.cos, params)

    def all_three(x, y, mask, **options):
        options |= {"kind": kind, "key": KEY, "mask": mask}
        return (
            full_fisher(logits, params, x, y, **options),
            ravel_pytree(diagonal_fisher(logits, params, x, y, **options))[0],
            ravel_pytree(fisher_product(logits, params, vector, x, y, **options))[0],
        )

    found = jax.jit(lambda *data: all_three(*data, chunk_size=3))(x, y, mask)
    close(found[1:], (np.diag(found[0]), found[0] @ ravel_pytree(vector)[0]))
    mapped = jax.shard_map(
        lambda *data: all_three(*data, axis_name="i"),
        mesh=four_devices(),
        in_specs=P("i"),
        out_specs=P(),
    )
    close(jax.jit(mapped)(x, y, mask), found)


def test_the_exact_matrix_is_the_hessian_of_the_divergence(x64):
    logits, params, x, _, mask = small_problem()
    flat, unravel = ravel_pytree(params)

    def cross_entropy(flat):
        log_p, log_q = (jax.nn.log_softmax(logits(p, x[mask])) for p in (params, unravel(flat)))
        return -jnp.sum(jnp.exp(log_p) * log_q) / mask.sum()

    found = jax.jit(lambda: full_fisher(logits, params, x, kind="exact", mask=mask))()
    close(found, jax.jit(jax.hessian(cross_entropy))(flat))


def test_alignment_by_hand():
    matrix, diagonal = np.array([[1.0, 2], [2, 4]]), {"a": np.full((1, 1), 3.0), "b": 4.0}
    close(alignment(1e-30 * matrix, matrix), 1, 1e-6)
    close(alignment(matrix, np.array([[4.0, -2], [-2, 1]])), 0, 1e-6)
    close((alignment(matrix, diagonal), alignment(diagonal, matrix)), (0.76, 0.76), 1e-6)
    close(alignment(diagonal, np.array([-1.0, 0])), -0.6, 1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: alignment(np.ones((2, 3)), np.ones(6)), "must be square"),
        (lambda: alignment(np.eye(2), np.ones(3)), "of 2 and of 3 parameters"),
        (lambda: full_fisher(jnp.dot, np.ones(10**5), np.ones(2), kind="exact"), "take 40 GB"),
        (lambda: fisher_product(jnp.dot, np.ones(2), 1.0, np.ones(2), kind="exact"), "shapes of"),
    ],
)
def test_mistakes_with_whole_matrices_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
