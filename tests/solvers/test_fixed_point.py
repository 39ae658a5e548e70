import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from helpers import central_difference, close, four_devices
from jax.sharding import PartitionSpec as P

from cljax.solvers import fixed_point

RNG = np.random.default_rng(0)
W, B = 0.25 * RNG.normal(size=(5, 5)), RNG.normal(size=5)
VARIANTS = [{}, {"damping": 0.4}, {"anderson": 3}, {"anderson": 2, "damping": 0.3}]
variants = pytest.mark.parametrize("options", VARIANTS, ids=str)


def layer(x, w, b):
    return jnp.tanh(w @ x + b)


@variants
def test_the_value_equals_scipys(x64, options):
    found = fixed_point(layer, jnp.zeros(5), W, B, tol=1e-13, **options)
    expected = scipy.optimize.fsolve(lambda x: np.tanh(W @ x + B) - x, np.zeros(5), xtol=1e-12)
    assert found.converged
    close(found.value, expected, 1e-11)


@pytest.mark.slow
@variants
def test_derivatives_of_two_orders_match_an_unrolled_loop_and_differences(x64, options):
    def implicit(scale, b):  # `scale` is closed over, and `b` is an argument
        found = fixed_point(lambda x, b: layer(x, scale * W, b), jnp.zeros(5), b, **options)
        return jnp.sum(found.value**3)

    def unrolled(scale, b):
        x, _ = jax.lax.scan(lambda x, _: (layer(x, scale * W, b), None), jnp.zeros(5), length=200)
        return jnp.sum(x**3)

    def derivatives(f):
        first = jax.grad(f, (0, 1))(1.0, B), jax.jacfwd(f, (0, 1))(1.0, B)
        return *first, jax.hessian(f, 1)(1.0, B), jax.grad(jax.grad(f))(1.0, B)

    found = jax.jit(lambda: derivatives(implicit))()
    close(found, jax.jit(lambda: derivatives(unrolled))(), 1e-8)
    value = jax.jit(implicit)
    close(found[0][0], central_difference(lambda scale: value(scale, B), 1.0), 1e-6)


@pytest.mark.slow
def test_a_square_root_has_its_closed_form_derivatives_under_vmap(x64):
    def root(a):
        return fixed_point(lambda x: (x + a / x) / 2, 1).value

    a = jnp.array([0.01, 2.0, 1e6])
    close(jax.vmap(root)(a), a**0.5)
    close(jax.vmap(jax.grad(root))(a), 0.5 * a**-0.5)
    close(jax.vmap(jax.grad(jax.grad(root)))(a), -0.25 * a**-1.5)
    close(jax.grad(lambda a: jax.vmap(root)(a).sum())(a), 0.5 * a**-0.5)


@variants
def test_pytrees_in_float32(options):
    def f(x, c):
        return {"a": 0.5 * x["b"][0].sum() + c, "b": (0.25 * x["a"] * jnp.ones((1, 2)),)}

    def solve(c):
        return fixed_point(f, {"a": 0.0, "b": (jnp.zeros((1, 2)),)}, c, **options)

    found = jax.jit(solve)(3.0)
    assert found.converged and found.value["a"].dtype == jnp.float32
    close(found.value, {"a": 4.0, "b": (np.ones((1, 2)),)}, 1e-4)
    close(jax.jit(jax.grad(lambda c: 1e-12 * solve(c).value["a"]))(3.0) * 1e12, 4 / 3, 1e-4)


def test_steps_are_counted_and_running_out_of_them_is_reported():
    found = fixed_point(lambda x: x / 2, 1.0, tol=2.0**-10)
    assert (found.steps, found.converged, found.value) == (10, True, 2.0**-10)
    found = fixed_point(lambda x: x / 2, 1.0, tol=2.0**-10, max_steps=9)
    assert (found.steps, found.converged, found.residual) == (9, False, 2.0**-9)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"damping": 0.7}, {"anderson": 1}, {"anderson": 5}], ids=str)
def test_an_overshooting_map_needs_help_for_its_value_and_gradient(x64, options):
    def solve(c, **options):
        return fixed_point(lambda x: c - 3 * x, 0.0, **options)

    plain = solve(4.0)
    assert not plain.converged and np.isfinite(plain.value)
    close(jax.value_and_grad(lambda c: solve(c, **options).value)(4.0), (1.0, 0.25))


def test_anderson_takes_far_fewer_steps_on_a_slow_map(x64):
    rates = jnp.array([0.99, 0.9, -0.95, 0.5])
    plain, fast = (
        fixed_point(lambda x: rates * x + 1, jnp.zeros(4), max_steps=5000, anderson=m)
        for m in (0, 5)
    )
    close(fast.value, 1 / (1 - rates), 1e-8)
    assert plain.converged and fast.converged and fast.steps < plain.steps / 20


def test_examples_stop_on_their_own_and_failures_get_no_gradient(x64):
    def solve(rates, **options):
        return fixed_point(lambda x: rates * x + 1, jnp.zeros(4), per_example=True, **options)

    rates = jnp.array([0.1, 0.5, -1.0, 1e200])  # fast, slow, circles for ever, overflows
    found = solve(rates, max_steps=100)
    assert found.converged.tolist() == [True, True, False, False]
    assert found.steps[3] < found.steps[0] < found.steps[1] < found.steps[2] == 100
    gradient = jax.grad(lambda rates: solve(rates).value.sum())(rates)
    np.testing.assert_allclose(gradient, [1 / 0.81, 4, np.nan, np.nan])
    gradient = jax.grad(lambda rates: solve(rates, strict=False).value.sum())(rates)
    close(gradient, np.array([1 / 0.81, 4, 0, 0]))
    early = solve(rates, quorum=0.75)
    assert early.steps.max() == found.steps[1] and (early.value[:2] == found.value[:2]).all()
    masked = solve(rates, mask=jnp.array([True, False, False, False]))
    assert masked.steps.tolist() == [found.steps[0], 0, 0, 0]


@pytest.mark.parametrize("options", [{}, {"anderson": 2}], ids=str)
def test_per_example_equals_vmap(x64, options):
    bs = RNG.normal(size=(3, 5))
    together = fixed_point(
        jax.vmap(layer, (0, None, 0)), jnp.zeros((3, 5)), W, bs, per_example=True, **options
    )
    apart = jax.vmap(lambda b: fixed_point(layer, jnp.zeros(5), W, b, **options))(bs)
    close(together.value, apart.value)
    assert (together.steps == apart.steps).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"anderson": 2}, {"quorum": 0.8}, {"max_steps": 9}], ids=str
)
def test_going_on_with_the_stragglers_alone_changes_nothing(x64, options):
    rows = set()

    def f(x, rates):
        rows.add(len(x))
        return rates * jnp.cos(x)

    @functools.partial(jax.jit, static_argnums=1)
    @functools.partial(jax.grad, has_aux=True)
    def solve(rates, stragglers):
        found = fixed_point(
            f, jnp.zeros(30), rates, per_example=True, stragglers=stragglers, **options
        )
        return jnp.where(found.converged, found.value, 0).sum(), found

    rates = np.random.default_rng(0).permutation(np.linspace(0.1, 1.2, 30))
    close(solve(rates, 16), solve(rates, 0))
    assert rows == {4, 16, 30}


@pytest.mark.slow
@pytest.mark.parametrize("stragglers", [0, 1])
def test_the_quorum_is_counted_over_all_devices(stragglers):
    rates = jnp.array([0.1, 0.6, 0.3, 0.4, 0.5, -1.0, 0.2, -1.0])

    def steps(rates, axis_name=None):
        options = {"per_example": True, "quorum": 0.75, "axis_name": axis_name}
        x0 = jnp.zeros(len(rates))
        return fixed_point(
            lambda x, r: r * x + 1, x0, rates, stragglers=stragglers, **options
        ).steps

    mesh = four_devices()
    sharded = jax.shard_map(lambda r: steps(r, "i"), mesh=mesh, in_specs=P("i"), out_specs=P("i"))
    assert jax.jit(sharded)(rates).tolist() == steps(rates).tolist()
    assert steps(rates).max() < 50


def test_a_gradients_memory_does_not_grow_with_the_steps():
    def memory(max_steps):
        def loss(b):
            return fixed_point(lambda x: jnp.tanh(x + b), b, max_steps=max_steps, tol=0).value.sum()

        program = jax.jit(jax.grad(loss)).lower(jnp.ones(10_000)).compile()
        return program.memory_analysis().temp_size_in_bytes

    assert 0 < memory(10) == memory(100_000) < 100 * 4 * 10_000  # most is the Krylov basis


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"f": lambda x: x[:1]}, r"took \(2,\) and gave \(1,\)"),
        ({"x0": 1.0, "per_example": True}, "leading axis"),
        ({"damping": 1.0}, "damping"),
        ({"max_steps": 0}, "max_steps"),
        ({"mask": np.ones(2)}, "per_example"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        fixed_point(**{"f": jnp.cos, "x0": jnp.zeros(2)} | options)
