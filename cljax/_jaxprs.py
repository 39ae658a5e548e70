"""What the interpreters of traced programs share."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from jax.extend import core
from jax.interpreters import partial_eval

# Operations that only call a program, each with the option that holds it.
CALLS = {"jit": "jaxpr", "remat2": "jaxpr", "closed_call": "call_jaxpr"}
# With those that have a rule of their own for a transformation, which an interpreter would lose.
ALL_CALLS = CALLS | {"custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
ALL_CALLS |= {"custom_vmap_call": "call"}


def interpret(
    program: Any,
    arguments: Sequence[Any],
    rule: Callable[[Any, list[Any]], Sequence[Any]],
    constant: Callable[[Any], Any] = lambda x: x,
) -> list[Any]:
    """Runs a jaxpr, open or closed, where `rule(equation, inputs)` gives an equation's outputs."""
    jaxpr = open_jaxpr(program)
    values = dict(zip(jaxpr.constvars, map(constant, getattr(program, "consts", ())), strict=True))
    values |= zip(jaxpr.invars, arguments, strict=True)

    def read(variables: Sequence[Any]) -> list[Any]:
        return [constant(v.val) if isinstance(v, core.Literal) else values[v] for v in variables]

    for equation in jaxpr.eqns:
        values |= zip(equation.outvars, rule(equation, read(equation.invars)), strict=True)
    return read(jaxpr.outvars)


def open_jaxpr(program: Any) -> Any:
    return getattr(program, "jaxpr", program)


def equations(program: Any, platform: str | None = None) -> Iterator[Any]:
    """Gives all of a program's, within its loops and calls too, or those that a platform runs."""
    for equation in open_jaxpr(program).eqns:
        inner = core.jaxprs_in_params(equation.params)
        if platform and equation.params.get("branches_platforms"):
            inner = branches_on(platform, equation.params)
        else:
            yield equation
        for part in inner:
            yield from equations(part, platform)


def branches_on(platform: str, options: dict[str, Any]) -> Any:
    """Gives a `cond`'s branches. Of those that depend on the platform it keeps this one's."""
    if not (platforms := options.get("branches_platforms")):
        return options["branches"]
    pairs = zip(options["branches"], platforms, strict=True)
    return [branch for branch, names in pairs if names is None or platform in names][:1]


def without_dead_code(program: Any) -> Any:
    """It takes the same arguments."""
    used = [True] * len(program.out_avals)
    jaxpr, _ = partial_eval.dce_jaxpr(program.jaxpr, used, instantiate=True)
    return core.ClosedJaxpr(jaxpr, program.consts)


def pruned(program: Any, outputs: Collection[int]) -> tuple[Any, list[bool]]:
    """Keeps only these outputs, and says which of the arguments it still takes."""
    wanted = [i in outputs for i in range(len(program.out_avals))]
    jaxpr, used = partial_eval.dce_jaxpr(program.jaxpr, wanted)
    return core.ClosedJaxpr(jaxpr, program.consts), used


def unchanged_outputs(program: Any) -> list[int | None]:
    """Gives for each output the place of the argument that it hands on as it was, if any."""

    def rule(equation: Any, inputs: list[Any]) -> list[Any]:
        if (name := equation.primitive.name) in CALLS:
            return interpret(equation.params[CALLS[name]], inputs, rule, lambda _: None)
        return inputs if name == "sharding_constraint" else [None] * len(equation.outvars)

    return interpret(program, range(len(program.in_avals)), rule, lambda _: None)


def bind(equation: Any, inputs: Sequence[Any]) -> list[Any]:
    """Applies an equation as it stands, on the mesh on which it was traced."""
    primitive = equation.primitive
    with equation.ctx.manager:
        outputs = primitive.bind(*inputs, **primitive.get_bind_params(equation.params))
    return outputs if primitive.multiple_results else [outputs]


def scan_inputs(equation: Any, inputs: list[Any]) -> tuple[list[Any], list[Any], list[Any]]:
    """Cuts them into the fixed, the carried and the stacked. JAX's versions record it unalike."""
    body = open_jaxpr(equation.params["jaxpr"])

    def unstacked(outer: Sequence[Any], inner: Sequence[Any]) -> int:
        return sum(a.aval.ndim == b.aval.ndim for a, b in zip(outer, inner, strict=True))

    end = unstacked(equation.invars, body.invars)
    start = end - unstacked(equation.outvars, body.outvars)
    return inputs[:start], inputs[start:end], inputs[end:]
