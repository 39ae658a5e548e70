"""Tells from a traced program whether it treats each example of a batch alone."""

import math
from typing import Any

from jax.extend import core

from cljax._jaxprs import equations, open_jaxpr

# The batch to trace with. It is a prime, so any length that it divides is taken to hold examples.
# A layer of such a width is then refused, which only loses a saving.
EXAMPLES = 59

_OPAQUE = ("callback", "ffi_call", "pallas_call", "fft", "shard_map", "triangular_solve")


def treats_examples_alone(program: Any) -> bool:
    """Whether a row of its results follows from the same row of its inputs, and from no other.

    Batch statistics fail this, as do attention among examples and anything that reorders them.
    """
    jaxpr = open_jaxpr(program)
    if jaxpr.effects or any(map(_example_axes, jaxpr.constvars)):
        return False
    return all(map(_keeps_apart, equations(jaxpr, "gpu")))  # a CPU's branches cut batches up


def _keeps_apart(equation: Any) -> bool:
    name = equation.primitive.name
    made = [len(_example_axes(v)) for v in equation.outvars]
    if not any(map(_example_axes, equation.invars)):
        return name == "broadcast_in_dim" or not any(made)
    if name.endswith(_OPAQUE):
        return False
    if name != "scan" and any(core.jaxprs_in_params(equation.params)):
        return True  # its own equations decide
    if name == "scan" and equation.params["length"] % EXAMPLES:
        return True
    sizes = (math.prod(v.aval.shape) for v in equation.outvars)
    once = all(count == 1 for count in made) and all(size % EXAMPLES**2 for size in sizes)
    return once and not _moves_examples(equation)


def _moves_examples(equation: Any) -> bool:
    """Whether it works along the examples' axis, though its result keeps that axis."""
    name, options, first = equation.primitive.name, equation.params, equation.invars[0]
    axes = set(_example_axes(first))
    if name == "reshape":
        before, after = first.aval.shape, equation.outvars[0].aval.shape
        (start,), (end,) = axes, _example_axes(equation.outvars[0])
        return math.prod(before[:start]) != math.prod(after[:end])
    if name == "conv_general_dilated":
        return axes != {options["dimension_numbers"].lhs_spec[0]}
    if name == "gather" or name.startswith("scatter"):
        numbers = options["dimension_numbers"]
        indexed = getattr(numbers, "start_index_map", None) or ()
        return not axes.isdisjoint(getattr(numbers, "scatter_dims_to_operand_dims", indexed))
    if "window_dimensions" in options:
        return any(options["window_dimensions"][axis] > 1 for axis in axes)
    if name == "pad":
        return any(any(options["padding_config"][axis]) for axis in axes)
    along = options["dimensions"] if name == "rev" else ()
    named = options.get("axis"), options.get("dimension")  # of a cumulative sum, a sort or a join
    return not axes.isdisjoint([*along, *named])


def _example_axes(variable: Any) -> list[int]:
    shape = getattr(variable.aval, "shape", ())
    return [axis for axis, size in enumerate(shape) if size and size % EXAMPLES == 0]
