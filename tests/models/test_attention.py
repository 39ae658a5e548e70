"""Attention by blocks and by fused kernels, against JAX's plain one."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import close, two_by_two

from cljax.models import _blockwise_attention, _fused_attention


def drawn(tokens, width=4, dtype=float, seed=0, examples=2):
    rng = np.random.default_rng(seed)
    shapes = ((examples, tokens, heads, width) for heads in (4, 2, 2))
    return tuple(jnp.asarray(rng.normal(size=shape), dtype) for shape in shapes)


def reference(q, k, v, causal=True):
    k, v = (jnp.repeat(x, 2, 2) for x in (k, v))
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / q.shape[-1] ** 0.5
    visible = np.tri(q.shape[1], dtype=bool)[None, None] | (not causal)
    return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(jnp.where(visible, scores, -1e30)), v)


def derivatives(attention, arrays, directions):
    """The value, both modes, and both second derivatives of a backward pass."""
    gradient = jax.grad(lambda *xs: jnp.sin(attention(*xs)).sum(), (0, 1, 2))
    return (
        jax.jvp(attention, arrays, directions),
        jax.jvp(gradient, arrays, directions),
        jax.vjp(gradient, *arrays)[1](directions),
    )


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(("tokens", "causal"), [(3, True), (11, True), (7, False)])
def test_blocks_give_the_value_and_every_derivative(tokens, causal, monkeypatch):
    monkeypatch.setattr(_blockwise_attention, "_QUERIES", 2)
    monkeypatch.setattr(_blockwise_attention, "_MOST_LOOPS", 2)
    found, expected = (
        jax.jit(functools.partial(derivatives, functools.partial(fn, causal=causal)))(
            drawn(tokens), drawn(tokens, seed=1)
        )
        for fn in (_blockwise_attention.attention, reference)
    )
    close(found, expected)


@pytest.fixture
def kernel(monkeypatch):
    """Stands in for one on this CPU. Like them it has no forward mode, and it notes its calls."""
    calls = []

    @jax.custom_vjp
    def attention(*arrays):
        return reference(*arrays)

    def backward(arrays, above):
        calls.append(above.shape)
        return jax.vjp(reference, *arrays)[1](above)

    attention.defvjp(lambda *arrays: (reference(*arrays), arrays), backward)
    monkeypatch.setitem(_fused_attention._KERNELS, "cpu", attention)
    return calls


@pytest.mark.usefixtures("x64")
def test_a_kernel_serves_the_backward_pass_and_every_other_derivative_works(kernel):
    found, expected = (
        jax.jit(functools.partial(derivatives, fn))(drawn(5), drawn(5, seed=1))
        for fn in (_fused_attention.causal_attention, reference)
    )
    close(found, expected)
    assert kernel


@pytest.mark.usefixtures("x64")
def test_a_kernel_sees_each_devices_share_and_no_vmap(kernel):
    q, k, v = drawn(5)
    many = jnp.stack([q, 2 * q, -q])

    def gradients(attention):
        inside = jax.vmap(jax.grad(lambda q: jnp.sin(attention(q, k, v)).sum()))
        outside = jax.grad(lambda qs: jnp.sin(jax.vmap(lambda q: attention(q, k, v))(qs)).sum())
        return jax.jit(lambda qs: (inside(qs), outside(qs)))

    expected = gradients(reference)(many)
    with jax.set_mesh(two_by_two("Auto")):
        close(gradients(_fused_attention.causal_attention)(many), expected)
    assert (3, 5, 2, 4) in kernel and all(len(shape) == 4 for shape in kernel)


def test_a_kernel_is_chosen_only_where_it_applies(monkeypatch):
    def applies(tokens=512, width=128, dtype=jnp.bfloat16, examples=2):
        return _fused_attention.applies(*drawn(tokens, width, dtype, examples=examples)[:2])

    with jax.set_mesh(two_by_two("Auto")):
        assert not applies()
        monkeypatch.setattr(_fused_attention, "kernel_platform", lambda: "tpu")
        assert applies() and not applies(tokens=500) and not applies(width=64)
        assert not applies(dtype=jnp.float32) and not applies(examples=3)
    assert not applies()  # four devices, and no mesh that says how to divide it


@pytest.mark.slow
def test_splash_attention_agrees_in_its_interpreter():
    arrays = drawn(1024, 128, jnp.float32, examples=1)
    splash = functools.partial(_fused_attention.splash, interpret=True)
    with jax.numpy_rank_promotion("allow"):
        found, expected = (
            jax.jit(lambda *xs, fn=fn: (fn(*xs), jax.vjp(fn, *xs)[1](xs[0])))(*arrays)
            for fn in (splash, reference)
        )
    close(found, expected, 1e-3)
