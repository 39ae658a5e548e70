"""Turns what a user says of devices and axes into a mesh."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.sharding import AxisType, Mesh

from cljax import checks
from cljax._devices import DATA_AXIS, MODEL_AXIS, SEEDS_AXIS
from cljax._errors import InputError

Devices: TypeAlias = int | Sequence[Any]
MeshLike: TypeAlias = Mesh | Mapping[str, int] | str

AXES = SEEDS_AXIS, DATA_AXIS, MODEL_AXIS  # the last, which talks most, gets the nearest devices


def make_mesh(mesh: MeshLike, devices: Devices | None = None) -> Mesh:
    """Gives it with automatic axes, on `devices` or else on the first that JAX has."""
    sizes = axis_sizes(mesh)
    if isinstance(mesh, Mesh):
        if devices is not None:
            raise InputError("A Mesh has its own devices. Give devices only with a mesh's sizes.")
        if mesh.is_multi_process and mesh.size != jax.device_count():
            raise InputError(
                f"The mesh has {mesh.size} devices, and needs all {jax.device_count()}."
            )
        return Mesh(mesh.devices, mesh.axis_names)
    count = math.prod(sizes.values())
    needs = f"The mesh {spelled(sizes)} has {count} devices"
    try:
        chosen = choose_devices(count if devices is None else devices)
    except InputError as error:
        raise error if devices is not None else InputError(f"{needs}. {error}") from None
    if len(chosen) != count:
        raise InputError(f"{needs}, but there are {len(chosen)} to run on.")
    sizes = {name: sizes.get(name, 1) for name in AXES if name in (*sizes, DATA_AXIS)}
    kinds = (AxisType.Auto,) * len(sizes)
    return jax.make_mesh(tuple(sizes.values()), tuple(sizes), kinds, devices=chosen)


def axis_sizes(mesh: MeshLike) -> dict[str, int]:
    """Reads a `Mesh`, a dict, or text such as "data=4,model=2". It starts no back end."""
    sizes: Any = mesh.shape if isinstance(mesh, Mesh) else mesh
    if isinstance(mesh, str):
        pairs = [[word.strip() for word in part.partition("=")[::2]] for part in mesh.split(",")]
        sizes = {name: int(size) for name, size in pairs if size.isdecimal()}
        sizes = sizes if len(sizes) == len(pairs) else None
    if not isinstance(sizes, Mapping) or not sizes:
        raise InputError(f"A mesh gives each axis one size, as in data=4,model=2, got {mesh!r}.")
    for name, size in sizes.items():
        checks.choice("axis of a mesh", name, AXES)
        checks.count(f"The mesh's {name}", size)
    return {name: int(size) for name, size in sizes.items()}


def spelled(sizes: Mapping[str, int]) -> str:
    return ",".join(f"{name}={size}" for name, size in sizes.items())


def choose_devices(devices: Devices) -> list[Any]:
    if isinstance(devices, list | tuple | np.ndarray):
        chosen = list(devices)
        devices_only = all(isinstance(device, jax.Device) for device in chosen)
        if not chosen or not devices_only or len(set(chosen)) < len(chosen):
            raise InputError(f"devices must be a number or different devices, got {devices!r}.")
        return chosen
    checks.count("devices", devices)
    known, processes = jax.devices(), jax.process_count()
    if processes > 1 and devices != len(known):
        raise InputError(f"With {processes} processes, devices must be all {len(known)}.")
    if int(devices) > len(known):  # type: ignore[arg-type]
        on_cpu = known[0].platform == "cpu"
        hint = f" JAX_NUM_CPU_DEVICES={devices} makes virtual ones." if on_cpu else ""
        raise InputError(f"{devices} devices were asked for, but JAX has {len(known)}.{hint}")
    return known[: int(devices)]  # type: ignore[arg-type]
