"""Finds which settings a traced program's results can depend on, given that 0 times any is 0."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cljax._arrays import is_key
from cljax._jaxprs import ALL_CALLS, interpret, scan_inputs

# What is known of an array: the names that it may depend on, or that it is all 0 or all False.
Known = frozenset[str] | None
ZERO, FREE = None, frozenset[str]()

_PRODUCTS = {"mul", "and", "dot_general", "conv_general_dilated"}
_ZERO_OF_ZEROS = {"add", "add_any", "sub", "neg", "abs", "max", "min", "or", "gt", "lt", "ne"}
_ZERO_OF_ZEROS |= {"square", "sqrt", "reduce_sum", "reduce_or", "reduce_max", "stop_gradient"}
_ZERO_OF_ZEROS |= {"broadcast_in_dim", "reshape", "squeeze", "transpose", "slice", "split", "pad"}
_ZERO_OF_ZEROS |= {"concatenate", "convert_element_type", "copy"}


def depends_on(program: Any, arguments: Sequence[Known]) -> frozenset[str]:
    """Gives the names that reach any result. It may give too many, but never too few.

    It takes every number to be finite, and no divisor to be 0.
    """
    return _names(_run(program, arguments))


def _run(program: Any, arguments: Sequence[Known]) -> list[Known]:
    return interpret(program, arguments, _rule, lambda x: FREE if _has_any(x) else ZERO)


def _has_any(constant: Any) -> bool:
    return bool(hasattr(constant, "dtype") and is_key(constant) or np.any(np.asarray(constant)))


def _rule(equation: Any, inputs: list[Known]) -> list[Known]:
    name, options = equation.primitive.name, equation.params
    if name in ALL_CALLS:
        return _run(options[ALL_CALLS[name]], inputs)
    if name == "cond":
        branches = options["branches"][: 1 if inputs[0] is ZERO else None]
        results = zip(*(_run(branch, inputs[1:]) for branch in branches), strict=True)
        return [_one_of(cases, inputs[0]) for cases in results]
    if name == "scan":
        fixed, carry, stacked = scan_inputs(equation, inputs)
        carry = _settled(options["jaxpr"], fixed, carry, stacked)
        return carry + _run(options["jaxpr"], [*fixed, *carry, *stacked])[len(carry) :]
    if name == "while":
        first, second = options["cond_nconsts"], options["cond_nconsts"] + options["body_nconsts"]
        carry = _settled(options["body_jaxpr"], inputs[first:second], inputs[second:], [])
        (goes_on,) = _run(options["cond_jaxpr"], [*inputs[:first], *carry])
        return [_one_of([x], goes_on) for x in carry]
    if name == "select_n":
        return [inputs[1] if inputs[0] is ZERO else _one_of(inputs[1:], inputs[0])]
    zero = (
        (name in _PRODUCTS and ZERO in inputs)
        or (name in ("div", "dynamic_slice") and inputs[0] is ZERO)
        or (name in _ZERO_OF_ZEROS and set(inputs) == {ZERO})
    )
    return [ZERO if zero else _names(inputs)] * len(equation.outvars)


def _settled(body: Any, fixed: list[Known], carry: list[Known], xs: list[Known]) -> list[Known]:
    """Gives what holds of a loop's carry after any number of turns."""
    while True:
        after = _run(body, [*fixed, *carry, *xs])
        if (both := list(map(_one_of, zip(carry, after, strict=False)))) == carry:
            return carry
        carry = both


def _one_of(cases: Sequence[Known], choice: Known = FREE) -> Known:
    return ZERO if set(cases) == {ZERO} else _names([*cases, choice])


def _names(values: Sequence[Known]) -> frozenset[str]:
    return FREE.union(*filter(None, values))
