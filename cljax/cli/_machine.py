"""The devices, the other processes and the cache of compiled programs that a command uses."""

import argparse
import contextlib
import math
import re
from typing import Any

import jax

from cljax._errors import InputError
from cljax._jobs.job import Workplace
from cljax.checks import number
from cljax.training import cache_compilations, join_hosts
from cljax.training._parallel.hosts import Hosts
from cljax.training._parallel.mesh import axis_sizes


def set_up(args: argparse.Namespace) -> None:
    """It must come before JAX starts a back end."""
    if args.command not in ("run", "sweep"):
        return cache_compilations() if args.command in ("learn", "predict") else None
    local_devices = _local_devices(args)
    if getattr(args, "plan", False):
        _make_virtual_devices(args)
    elif args.distributed is not None:
        # No default cache: only the first process would write it, and the others wait for that one.
        devices = join_hosts(*_cluster(args.distributed), local_devices=local_devices)
        args.devices = devices if args.devices is None else args.devices
    else:
        cache_compilations()


def workplace(args: argparse.Namespace) -> Workplace:
    """Reads the flags that change no result."""
    memory, every = args.memory, getattr(args, "checkpoint_every", None)
    if memory is not None:
        number("--memory", memory, positive=True)
    if every is not None:
        number("--checkpoint-every", every)
    return Workplace(
        data_dir=args.data_dir,
        out=args.out,
        devices=args.devices,
        spread=getattr(args, "spread", None),
        mesh=args.mesh,
        partition=list(map(_rule, args.partition)),
        memory=memory and math.ceil(memory * 2**30),
        distributed=args.distributed is not None,
        checkpoint_every=None if getattr(args, "no_checkpoint", False) else every,
    )


def is_leader() -> bool:
    """Whether this is the process that prints."""
    return Hosts.of_all_devices().is_leader


def failing_together(args: argparse.Namespace) -> contextlib.AbstractContextManager[None]:
    """If one process fails within it, all do."""
    if args.command not in ("run", "sweep"):  # the others start no back end
        return contextlib.nullcontext()
    return Hosts.of_all_devices().failing_together()


def _make_virtual_devices(args: argparse.Namespace) -> None:
    """A plan takes the CPU, as that many devices. In a process that has started JAX, it cannot."""
    count = math.prod(axis_sizes(args.mesh).values()) if args.mesh else args.devices or 1
    with contextlib.suppress(RuntimeError):
        jax.config.update("jax_num_cpu_devices", max(count, 1))
        jax.config.update("jax_platforms", "cpu")


def _rule(text: str) -> tuple[str, jax.P]:
    """Commas part an array's axes. An empty one is whole, and data+model is cut by both."""
    pattern, equals, axes = text.rpartition("=")
    if not equals:
        raise InputError(f"--partition takes PATTERN=AXES, as in kernel=data,model, got {text!r}.")
    names = (tuple(axis.split("+")) if axis else None for axis in axes.split(",") if axes)
    return pattern, jax.P(*names)


def _cluster(where: str) -> tuple[Any, ...]:
    if where == "auto":
        return ()
    found = re.fullmatch(r"(.+:\d+),(\d+),(\d+)", where)
    if not found or int(found[3]) >= int(found[2]):
        raise InputError(f"--distributed takes HOST:PORT,N,I with I below N, got {where!r}.")
    return found[1], int(found[2]), int(found[3])


def _local_devices(args: argparse.Namespace) -> list[int] | None:
    if args.local_devices is None:
        return None
    if args.distributed is None or not re.fullmatch(r"\d+(,\d+)*", args.local_devices):
        raise InputError("--local-devices goes with --distributed, and takes numbers such as 0,1.")
    return [int(number) for number in args.local_devices.split(",")]
