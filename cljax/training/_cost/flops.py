"""Counts the arithmetic that a call really does: the branches taken, and the turns of each loop."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from cljax._arrays import select
from cljax._jaxprs import (
    ALL_CALLS,
    bind,
    branches_on,
    interpret,
    open_jaxpr,
    scan_inputs,
    without_dead_code,
)

_BY_OUTPUT = {"add", "add_any", "sub", "mul", "div", "max", "min", "integer_pow", "square", "pow"}
_BY_OUTPUT |= {"exp", "log", "log1p", "tanh", "logistic", "sqrt", "rsqrt", "sin", "cos", "erf"}
_BY_OUTPUT |= {"exp2", "expm1", "cbrt", "tan", "sinh", "cosh", "erfc", "erf_inv", "atan2", "rem"}
_BY_INPUT = {"reduce_sum", "reduce_max", "reduce_min", "reduce_prod", "cumsum", "cumprod", "cummax"}
_BY_WINDOW = {f"reduce_window_{kind}" for kind in ("sum", "max", "min")} | {"select_and_gather_add"}
_BY_UPDATE = {"scatter-add", "scatter-sub", "scatter-mul", "scatter-min", "scatter-max"}
# These move, pick, compare or convert numbers, or change a sign.
_FREE = {"broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "pad", "concatenate"}
_FREE |= {"slice", "dynamic_slice", "dynamic_update_slice", "gather", "scatter", "stack", "unstack"}
_FREE |= {"select_n", "clamp", "sort", "top_k", "argmax", "argmin", "iota", "tile", "empty", "copy"}
_FREE |= {"eq", "ne", "lt", "le", "gt", "ge", "eq_to", "lt_to", "le_to", "is_finite", "nextafter"}
_FREE |= {"neg", "abs", "sign", "floor", "ceil", "round", "real", "imag", "conj", "complex"}
_FREE |= {"convert_element_type", "bitcast_convert_type", "reduce_precision", "stop_gradient"}
_FREE |= {"sharding_constraint", "device_put", "pvary", "optimization_barrier", "name"}
_FREE |= {"debug_callback", "debug_print", "split", "empty2", "reshard"}


def count_flops(fn: Callable[..., Any], *args: Any) -> jax.Array:
    """Two for each multiply-add of a product, and one for each other operation on a float.

    XLA's own count takes a loop once and every branch. Under `jit`, only what decides a branch or
    ends a loop is computed. Results that nothing reads are not counted. An operation whose cost is
    not known here counts as 0, with a warning. Where platforms differ, it counts the CPU's way.
    """
    traced = jax.make_jaxpr(fn)(*args)
    return _run(without_dead_code(traced), jax.tree.leaves(args))[1]


def flops_from_shapes(fn: Callable[..., Any], *args: Any) -> float:
    """Counts with no values: the dearest side of a branch, and one turn of a loop without end."""
    return float(_most(without_dead_code(jax.make_jaxpr(fn)(*args))))


def _most(program: Any) -> int:
    def of(equation: Any) -> int:
        name, options = equation.primitive.name, equation.params
        if name in ALL_CALLS:
            return _most(options[ALL_CALLS[name]])
        if name == "cond":
            return max(map(_most, branches_on("cpu", options)))
        if name == "scan":
            return options["length"] * _most(options["jaxpr"])
        if name == "while":
            return _most(without_dead_code(options["body_jaxpr"]))
        return _most(options["jaxprs"].solve) if name in _CONTROL else _cost(equation)

    return sum(map(of, open_jaxpr(program).eqns))


def _run(program: Any, args: Sequence[Any]) -> tuple[list[Any], jax.Array]:
    """The outputs and the count."""
    plain, nested = [], [jnp.zeros((), jnp.float32)]

    def counted(equation: Any, inputs: list[Any]) -> list[Any]:
        if (name := equation.primitive.name) in ALL_CALLS:
            outputs, count = _run(equation.params[ALL_CALLS[name]], inputs)
        elif name in _CONTROL:
            outputs, count = _CONTROL[name](equation, inputs)
        else:
            plain.append(_cost(equation))
            return bind(equation, inputs)
        nested.append(count)
        return outputs

    return interpret(program, args, counted), sum(nested[1:], nested[0]) + float(sum(plain))


def _cond(equation: Any, inputs: list[Any]) -> tuple[list[Any], jax.Array]:
    branches = [lambda *xs, b=b: _run(b, xs) for b in branches_on("cpu", equation.params)]
    return jax.lax.switch(inputs[0], branches, *inputs[1:])


def _scan(equation: Any, inputs: list[Any]) -> tuple[list[Any], jax.Array]:
    options = equation.params
    fixed, start, xs = scan_inputs(equation, inputs)

    def turn(carry: list[Any], xs: list[Any]) -> tuple[list[Any], Any]:
        outputs, count = _run(options["jaxpr"], [*fixed, *carry, *xs])
        return outputs[: len(carry)], (outputs[len(carry) :], count)

    carry, (ys, counts) = jax.lax.scan(turn, start, xs, options["length"], options["reverse"])
    return [*carry, *ys], counts.sum()


def _while(equation: Any, inputs: list[Any]) -> tuple[list[Any], jax.Array]:
    options = equation.params
    first, second = options["cond_nconsts"], options["cond_nconsts"] + options["body_nconsts"]
    body = without_dead_code(options["body_jaxpr"])  # JAX 0.10 does not look inside this loop

    def goes_on(state: tuple[list[Any], jax.Array]) -> jax.Array:  # by lane, under `vmap`
        return _run(options["cond_jaxpr"], [*inputs[:first], *state[0]])[0][0]

    def turn(state: tuple[list[Any], jax.Array]) -> tuple[list[Any], jax.Array]:
        outputs, count = _run(body, [*inputs[first:second], *state[0]])
        return select(goes_on(state), outputs, state[0]), state[1] + count

    start = inputs[second:], jnp.zeros((), jnp.float32)
    return jax.lax.while_loop(lambda state: goes_on(state).any(), turn, start)


def _linear_solve(equation: Any, inputs: list[Any]) -> tuple[list[Any], jax.Array]:
    """The constants of its four functions come first, and then the right-hand side."""
    lengths = equation.params["const_lengths"]
    start = lengths.matvec + lengths.vecmat
    own = inputs[start : start + lengths.solve]
    return _run(equation.params["jaxprs"].solve, [*own, *inputs[sum(lengths) :]])


_CONTROL = {"custom_linear_solve": _linear_solve, "cond": _cond, "scan": _scan, "while": _while}


def _cost(equation: Any) -> int:
    name, options = equation.primitive.name, equation.params
    avals = [v.aval for v in (*equation.invars, *equation.outvars) if hasattr(v.aval, "dtype")]
    if name in _FREE or not any(jnp.issubdtype(x.dtype, jnp.inexact) for x in avals):
        return 0
    first, output = avals[0], avals[-len(equation.outvars)]
    if name in _BY_OUTPUT | _BY_INPUT:
        return output.size if name in _BY_OUTPUT else first.size
    if name in _BY_UPDATE:
        return avals[2].size
    if name in _BY_WINDOW or name == "select_and_scatter_add":
        return (output if name in _BY_WINDOW else first).size * math.prod(
            options["window_dimensions"]
        )
    if name == "dot_general":
        return (
            2 * output.size * math.prod(first.shape[i] for i in options["dimension_numbers"][0][0])
        )
    if name == "conv_general_dilated":
        filters = avals[1].shape[options["dimension_numbers"].rhs_spec[0]]
        return 2 * output.size * avals[1].size // filters // math.prod(options["lhs_dilation"])
    if name in ("lu", "cholesky"):
        return (2 if name == "lu" else 1) * first.size * first.shape[-1] // 3
    if name == "triangular_solve":
        return output.size * first.shape[-1]
    warnings.warn(f"The FLOPs leave out {name}, whose cost is not known.", stacklevel=1)
    return 0
