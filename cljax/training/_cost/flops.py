"""Counts the arithmetic that a call really does: the branches taken, and the turns of each loop."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core
from jax.interpreters import partial_eval

_BY_OUTPUT = {"add", "add_any", "sub", "mul", "div", "max", "min", "integer_pow", "square", "pow"}
_BY_OUTPUT |= {"exp", "log", "log1p", "tanh", "logistic", "sqrt", "rsqrt", "sin", "cos", "erf"}
_BY_INPUT = {"reduce_sum", "reduce_max", "reduce_min"}
_CALLS = {"jit": "jaxpr", "remat2": "jaxpr", "closed_call": "call_jaxpr"}
_CALLS |= {"custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}


def count_flops(fn: Callable[..., Any], *args: Any) -> jax.Array:
    """Two for each multiply-add of a product, and one for each other operation on a float.

    XLA's own count takes a loop once and every branch. Under `jit`, only what decides a branch or
    ends a loop is computed. Results that nothing reads are not counted, nor are factorisations.
    """
    traced = jax.make_jaxpr(fn)(*args)
    jaxpr, _ = partial_eval.dce_jaxpr(
        traced.jaxpr, [True] * len(traced.out_avals), instantiate=True
    )
    return _run(core.ClosedJaxpr(jaxpr, traced.consts), jax.tree.leaves(args))[1]


def _run(program: Any, args: Sequence[Any]) -> tuple[list[Any], jax.Array]:
    """The outputs and the count."""
    jaxpr = getattr(program, "jaxpr", program)
    values = dict(zip(jaxpr.constvars, getattr(program, "consts", ()), strict=True))
    values |= zip(jaxpr.invars, args, strict=True)

    def read(variables: Sequence[Any]) -> list[Any]:
        return [v.val if isinstance(v, core.Literal) else values[v] for v in variables]

    plain, nested = 0, jnp.zeros((), jnp.float32)
    for equation in jaxpr.eqns:
        name, inputs, options = equation.primitive.name, read(equation.invars), equation.params
        if name in _CALLS:
            outputs, count = _run(options[_CALLS[name]], inputs)
            nested += count
        elif name in _CONTROL:
            outputs, count = _CONTROL[name](equation, inputs)
            nested += count
        else:
            outputs = equation.primitive.bind(
                *inputs, **equation.primitive.get_bind_params(options)
            )
            outputs = outputs if equation.primitive.multiple_results else [outputs]
            plain += _cost(equation)
        values |= zip(equation.outvars, outputs, strict=True)
    return read(jaxpr.outvars), nested + float(plain)


def _cond(equation: Any, inputs: list[Any]) -> tuple[list[Any], jax.Array]:
    branches = [lambda *xs, b=b: _run(b, xs) for b in equation.params["branches"]]
    return jax.lax.switch(inputs[0], branches, *inputs[1:])


def _scan(equation: Any, inputs: list[Any]) -> tuple[list[Any], jax.Array]:
    options = equation.params
    body = getattr(options["jaxpr"], "jaxpr", options["jaxpr"])

    def whole(outer: Sequence[Any], inner: Sequence[Any]) -> int:
        """How many are not stacked. JAX's versions record that in different ways."""
        return sum(a.aval.ndim == b.aval.ndim for a, b in zip(outer, inner, strict=True))

    carried = whole(equation.outvars, body.outvars)
    fixed = whole(equation.invars, body.invars) - carried

    def turn(carry: list[Any], xs: list[Any]) -> tuple[list[Any], Any]:
        outputs, count = _run(options["jaxpr"], [*inputs[:fixed], *carry, *xs])
        return outputs[:carried], (outputs[carried:], count)

    start, xs = inputs[fixed : fixed + carried], inputs[fixed + carried :]
    carry, (ys, counts) = jax.lax.scan(turn, start, xs, options["length"], options["reverse"])
    return [*carry, *ys], counts.sum()


def _while(equation: Any, inputs: list[Any]) -> tuple[list[Any], jax.Array]:
    options = equation.params
    first, second = options["cond_nconsts"], options["cond_nconsts"] + options["body_nconsts"]

    def goes_on(state: tuple[list[Any], jax.Array]) -> jax.Array:
        return _run(options["cond_jaxpr"], [*inputs[:first], *state[0]])[0][0]

    def turn(state: tuple[list[Any], jax.Array]) -> tuple[list[Any], jax.Array]:
        outputs, count = _run(options["body_jaxpr"], [*inputs[first:second], *state[0]])
        return outputs, state[1] + count

    return jax.lax.while_loop(goes_on, turn, (inputs[second:], jnp.zeros((), jnp.float32)))


_CONTROL = {"cond": _cond, "scan": _scan, "while": _while}


def _cost(equation: Any) -> int:
    name, options = equation.primitive.name, equation.params
    if name not in ("dot_general", "conv_general_dilated", *_BY_OUTPUT, *_BY_INPUT):
        return 0
    first, output = equation.invars[0].aval, equation.outvars[0].aval
    if not jnp.issubdtype(output.dtype, jnp.inexact):
        return 0
    if name == "dot_general":
        return (
            2 * output.size * math.prod(first.shape[i] for i in options["dimension_numbers"][0][0])
        )
    if name == "conv_general_dilated":
        kernel = equation.invars[1].aval
        filters = kernel.shape[options["dimension_numbers"].rhs_spec[0]]
        return 2 * output.size * kernel.size // filters // math.prod(options["lhs_dilation"])
    return output.size if name in _BY_OUTPUT else first.size
