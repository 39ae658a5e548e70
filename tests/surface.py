"""Describes what a program can call: public names with their arguments, flags and settings."""

import argparse
import contextlib
import dataclasses
import importlib
import inspect
from unittest import mock

PACKAGES = (
    "cli curvature data function_space linear losses methods metrics models optim recipes solvers "
    "report testing training methods.parts"
)


def arguments(function):
    """Each as [name, kind, default], without the last if it has none."""
    described = []
    for p in inspect.signature(function).parameters.values():
        default = getattr(p.default, "__name__", None) or repr(p.default)
        default = type(p.default).__name__ if " at 0x" in default else default
        described.append([p.name, p.kind.name, *[default] * (p.default is not p.empty)])
    return [argument for argument in described if not argument[0].startswith("_")]


def names():
    """The arguments of each function, class and method, and None for each attribute."""
    found = {}
    for package in PACKAGES.split():
        module = importlib.import_module(f"cljax.{package}")
        for name in module.__all__:
            thing, name = getattr(module, name), f"{package}.{name}"
            warning = inspect.isclass(thing) and issubclass(thing, Warning)
            found[name] = arguments(thing) if callable(thing) and not warning else None
            if not inspect.isclass(thing):
                continue
            fields = dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ()
            inherited = {*dir(tuple), *dir(Exception), *(field.name for field in fields)}
            found |= {f"{name}.{f.name}": None for f in fields if not f.name.startswith("_")}
            for key in sorted(set(dir(thing)) - inherited):
                if not key.startswith("_"):
                    member = getattr(thing, key)
                    found[f"{name}.{key}"] = arguments(member) if callable(member) else None
    return found


def flags():
    """Each command's, with how many values it takes and its default."""
    from cljax import cli

    parse = mock.patch.object(
        argparse.ArgumentParser, "parse_known_args", autospec=True, side_effect=SystemExit
    )
    with parse as called, contextlib.suppress(SystemExit):
        cli.main(["list"])
    parser = called.call_args.args[0]
    commands = {"": parser, **parser._subparsers._group_actions[0].choices}
    return {
        f"{command} {flag}".strip(): [type(action).__name__, action.nargs, action.default]
        for command, own in commands.items()
        for action in own._actions
        for flag in action.option_strings or [action.dest]
    }
