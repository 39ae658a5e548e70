"""The devices, the other processes and the cache of compiled programs that a command uses."""

import argparse
import contextlib
import json
import math
import re
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from cljax._checks import number
from cljax._errors import InputError
from cljax.training import cache_compilations, join_hosts
from cljax.training._parallel.placement import Placement


def set_up(args: argparse.Namespace) -> None:
    """Before JAX starts a back end."""
    local_devices = _local_devices(args)
    if args.distributed is not None:
        # No default cache: only the first process would write it, and the others wait for that one.
        devices = join_hosts(*_cluster(args.distributed), local_devices=local_devices)
        args.devices = devices if args.devices is None else args.devices
    else:
        cache_compilations()


def memory(args: argparse.Namespace) -> int | None:
    """`--memory`, checked, in bytes."""
    if args.memory is None:
        return None
    number("--memory", args.memory, positive=True)
    return math.ceil(args.memory * 2**30)


def leads() -> bool:
    """Whether this is the process that writes and prints."""
    return jax.process_index() == 0


def failing_together(args: argparse.Namespace) -> contextlib.AbstractContextManager[None]:
    """If one process fails within it, all do."""
    if args.command not in ("run", "sweep"):  # the others start no back end
        return contextlib.nullcontext()
    return Placement(jax.devices()).failing_together()


def from_leader(value: Any) -> Any:
    """The first process's plain JSON, in every process."""
    if jax.process_count() == 1:
        return value
    text = np.frombuffer(json.dumps(value).encode(), np.uint8)
    size = int(multihost_utils.broadcast_one_to_all(np.int32(len(text))))
    text = multihost_utils.broadcast_one_to_all(np.resize(text, size))
    return json.loads(np.asarray(text, np.uint8).tobytes())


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
