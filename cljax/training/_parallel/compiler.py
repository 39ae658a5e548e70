"""Compiles a program with the options that suit it."""

import os
from typing import Any

import jax

from cljax._jaxprs import equations
from cljax.training._memory import size_of

_SMALL = 2**20  # bytes: a loop over fewer takes less time than handing half of it to another core
_ONE_CORE = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
# These halve the compiler's time. They slow a small step by half, and a pass over a task by little.
# With a transformer they can triple that time instead, on some machines, so it does without.
_QUICKLY = {"xla_cpu_use_fusion_emitters": False, "xla_cpu_parallel_codegen_split_count": 1}
# LLVM's later passes take over a second for each random kernel of a convolution.
_BARELY = {"xla_backend_optimization_level": 1}
# The default order of work starts all that it can, and so holds up to twice the memory.
_LEAN = {"xla_cpu_enable_concurrency_optimized_scheduler": False}
# Trying Triton's kernels for every product can take most of a GPU's compilation, which only a very
# long run earns back.
_CUBLAS = {"xla_gpu_enable_triton_gemm": False}


def is_small(jaxpr: Any) -> bool:
    """Whether one core would run it as fast as several."""
    made = (v.aval for e in equations(jaxpr) for v in e.outvars if hasattr(v.aval, "dtype"))
    return all(size_of(x) <= _SMALL for x in made)


def attends(jaxpr: Any) -> bool:
    """Whether it has a product for each example and each head, as attention does."""
    products = (e for e in equations(jaxpr) if e.primitive.name == "dot_general")
    return any(len(e.params["dimension_numbers"][1][0]) > 1 for e in products)


def convolves_on_a_cpu(jaxpr: Any) -> bool:
    """Whether it has XLA's own convolution there, whose gradient is many times slower in a loop."""
    return any(e.primitive.name == "conv_general_dilated" for e in equations(jaxpr, "cpu"))


def options_for(platform: str, jaxpr: Any, steps: bool, brief: bool) -> dict[str, Any]:
    """`steps` and `brief` are a `Program`'s. Whatever `XLA_FLAGS` sets is left to it."""
    options: dict[str, Any] = _CUBLAS if platform == "gpu" else {}
    if platform == "cpu":
        options = _cpu_options(jaxpr, steps, brief)
    return {k: v for k, v in options.items() if k not in os.environ.get("XLA_FLAGS", "")}


def for_a_plan(platform: str) -> dict[str, Any]:
    """A CPU then orders its work to save memory, as an accelerator does. The code is never run."""
    return _LEAN | {"xla_backend_optimization_level": 0} if platform == "cpu" else {}


def _cpu_options(jaxpr: Any, steps: bool, brief: bool) -> dict[str, Any]:
    small, quickly = is_small(jaxpr), {} if attends(jaxpr) else _QUICKLY
    options: dict[str, Any] = _LEAN | (_ONE_CORE if small else {})
    if not steps:
        options |= quickly | (_BARELY if brief else {})
    elif brief and small:
        options |= quickly
    return options


def compile_with(lowered: Any, options: dict[str, Any]) -> Any:
    """XLA's versions know different options, so one that it refuses by name is left out."""
    try:
        return lowered.compile(options or None)
    except jax.errors.JaxRuntimeError as error:
        known = {name: value for name, value in options.items() if name not in str(error)}
        if known == options:
            raise
        return compile_with(lowered, known)
