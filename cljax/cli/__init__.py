"""The `cljax` command. Parsing imports nothing heavy, so `--help` answers at once."""

import argparse
import difflib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import cljax

__all__ = ["main"]

_EXAMPLES = """examples:
  cljax run
  cljax run --method efc --benchmark split-mnist --scenario class
  cljax run --preset efc --method ewc,derpp --scenario task
  cljax run --method efc --set gain=exp --set damping=0.5"""


def main(argv: Sequence[str] | None = None) -> int:
    """Gives the exit status: 0, 1 if training diverged, 2 for a refusal, 130 if interrupted."""
    args = _parse(sys.argv[1:] if argv is None else list(argv))

    from cljax._checks import InputError
    from cljax.cli._list import list_command
    from cljax.cli._run import run_command

    try:
        return run_command(args) if args.command == "run" else list_command()
    except (InputError, OSError) as error:
        print(f"cljax: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("cljax: Interrupted. The tasks that were finished are saved.", file=sys.stderr)
        return 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"cljax: {message}\n")


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = _Parser(prog="cljax", description="Continual learning in JAX.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"cljax {cljax.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="{run,list}")
    commands.add_parser("list", help="show the methods, benchmarks, presets and settings")
    run = commands.add_parser(
        "run",
        help="train and compare methods",
        description="Trains methods on a benchmark, prints a table, and saves results and a plot.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = run.add_argument
    options = [
        add("--method", metavar="M", action="append", help="one, or several joined by commas"),
        add("--benchmark", metavar="B", help="default: split-digits, which needs no download"),
        add("--scenario", metavar="task|domain|class", help="default: class if split, else domain"),
        add("--preset", metavar="PAPER", help="use a paper's settings instead of the tuned ones"),
        add("--seeds", metavar="N", type=int, help="run seeds 0 to N - 1"),
        add("--epochs", metavar="N", type=int, help="for each task"),
        add("--tasks", metavar="N", type=int, help="how many tasks"),
        add("--set", metavar="NAME=VALUE", action="append", default=[], help="see cljax list"),
        add("--data-dir", metavar="DIR", type=Path, help="default: $CLJAX_DATA_DIR, or the cache"),
        add("--out", metavar="DIR", type=Path, help="default: a folder under runs/"),
    ]

    def refuse(what: str, word: str, known: list[str]) -> NoReturn:
        nearest = difflib.get_close_matches(word.split("=")[0], known, n=1, cutoff=0.5)
        hint = f"Did you mean {nearest[0]!r}?" if nearest else "See --help."
        parser.error(f"Unknown {what} {word!r}. {hint}")

    if argv and not argv[0].startswith("-") and argv[0] not in commands.choices:
        refuse("command", argv[0], list(commands.choices))
    args, rest = parser.parse_known_args(argv or ["--help"])
    if rest:
        flags = [option.option_strings[0] for option in options if args.command == "run"]
        refuse("argument", rest[0], flags)
    return args
