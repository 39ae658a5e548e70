"""`cljax run --plan`."""

import argparse

from cljax._columns import aligned
from cljax._errors import InputError
from cljax._jobs.plan import plan_all
from cljax.cli import _machine, _requests
from cljax.cli._default_methods import run_requests

_PEAKS = {
    "init": "making the state",
    "begin": "a task's start",
    "step": "a step",
    "end": "a task's end",
    "evaluate": "evaluation",
}


def plan_command(args: argparse.Namespace) -> int:
    if args.distributed is not None:
        raise InputError("--plan needs one process. Leave out --distributed, and give --mesh.")
    requests = [_requests.repeated(args)[0]] if args.repeat else run_requests(args)
    configs = [request.config for request in requests]
    plans = plan_all(configs, _machine.workplace(args))
    rows = [[f"on each of {plans[0].devices} devices", *(config["method"] for config in configs)]]
    for name in plans[0].held:
        rows.append([name, *(_bytes(plan.held[name]) for plan in plans)])
    for name, when in _PEAKS.items():
        rows.append([f"peak in {when}", *(_bytes(plan.peaks[name]) for plan in plans)])
    rows.append(["memory needed", *(_bytes(plan.peak) for plan in plans)])
    rows.append(["FLOPs a step, on all devices", *(f"{plan.flops_per_step:.3g}" for plan in plans)])
    print(aligned(rows))
    print("\nThat is the plan of the CPU's compiler. An accelerator's differs, so leave a margin.")
    return 0


def _bytes(count: int) -> str:
    size, unit = next((x for x in ((1e9, "GB"), (1e6, "MB")) if count >= x[0]), (1e3, "kB"))
    return f"{count / size:,.2f} {unit}"
