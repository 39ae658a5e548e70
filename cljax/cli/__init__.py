"""The `cljax` command."""

import argparse
import codecs
import importlib
import io
import logging
import os
import re
import sys
from collections.abc import Sequence
from typing import Any

from cljax._errors import InputError, first_line
from cljax._spelling import in_ascii
from cljax.cli._parser import parse

__all__ = ["main"]
_NO_MEMORY = re.compile("RESOURCE_EXHAUSTED|Out of memory")


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command on `argv`, or on the process's own words, and gives its exit status."""
    _print_in_any_encoding()
    args = parse(sys.argv[1:] if argv is None else list(argv))
    log = logging.getLogger("cljax")  # downloads announce themselves here
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
    sys.unraisablehook = _hide_abandoned_reads
    try:
        status = _carry_out(args)
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # its reader, such as head, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (InputError, OSError) as error:
        print(f"cljax: {error}", file=sys.stderr)
        return 2
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not _NO_MEMORY.search(str(error)):
            raise
        from cljax.training._memory import SMALLER

        print(f"cljax: Out of memory ({first_line(error)}). {SMALLER}", file=sys.stderr)
        return 2
    except OverflowError as error:
        print(f"cljax: A setting is too large ({first_line(error)}). Lower it.", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("cljax: Interrupted. What was finished is saved.", file=sys.stderr)
        return 130
    except SystemExit as stop:
        if stop.code != 143:
            raise
        print("cljax: Terminated, and saved. The same command resumes.", file=sys.stderr)
        return 143


def _print_in_any_encoding() -> None:
    """Spells out what a terminal or a pipe cannot take, such as λ on Windows."""

    def spelled(error: Any) -> tuple[str, int]:
        return in_ascii(error.object[error.start]), error.start + 1

    codecs.register_error("cljax", spelled)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="cljax")


def _hide_abandoned_reads(unraisable: Any) -> None:
    """When Orbax fails on one file, its work on the others ends later, each with a traceback."""
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


def _carry_out(args: argparse.Namespace) -> int:
    """A command imports only what it needs, since imports are most of a prediction's time."""
    from cljax.cli import _config_file, _machine, _own_code, _warnings

    args.file = _config_file.read(args.config) if args.config else _config_file.ConfigFile()
    args.plugins = [*args.file.plugins, *args.plugin]
    with _warnings.shown_once():
        _machine.set_up(args)
        with _machine.failing_together(args):
            args.modules = _own_code.load(args)
        module = importlib.import_module(f"cljax.cli._{args.command}")
        return getattr(module, f"{args.command}_command")(args)
