"""Makes a folder's command from its parts, on one set of flags."""

import argparse
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from experiments.common.paper import SIZES, Paper
from experiments.common.records import Output

Parts = dict[str, Callable[..., Any]]  # by their names on the command line
_OUT = "a folder for other results and figures"

# A part takes a flag by having a keyword argument of its name, whose default is a size that the
# manual reports. The part's docstring gives the paper's.
FLAGS: dict[str, dict[str, Any]] = {
    "data_dir": {"help": "where the data sets are, as in `cljax run`"},
    "corpus": {"required": True, "help": "the folder that the part `corpus` writes"},
    "table": {"required": True, "help": "the Electricity data set, as CSV with its class last"},
    "rows": {"nargs": "+", "help": "run these alone, so that several processes can share the work"},
    "seeds": {"type": int, "help": "how many runs each figure is a mean of"},
    "budget": {"type": int, "help": "the most points of a search"},
    "search_epochs": {"type": int, "help": "epochs of each task while searching"},
    "search_tasks": {"type": int, "help": "search on the first so many tasks"},
    "ascent": {"type": int, "help": "steps along the hypergradient"},
    "benchmark": {"help": "as in `cljax run`"},
    "scenario": {"choices": ("task", "domain", "class"), "help": "as in `cljax run`"},
    "tuned": {"action": "store_true", "help": "with cljax's defaults, not the paper's settings"},
    "tasks": {"type": int, "help": "how many tasks"},
    "per_class": {"type": int, "help": "training images of each class"},
    "tested": {"type": int, "help": "test images of each class"},
    "images": {"type": int, "help": "training images"},
    "image_size": {"type": int, "help": "pixels along a side"},
    "batch_size": {"type": int, "help": "new examples in a step"},
    "length": {"type": int, "help": "of a sequence"},
    "corrections": {"type": int, "help": "of each HCGD step"},
    "augment": {"choices": ("crop-flip", "simclr"), "help": "the augmentation"},
    "width": {"type": int, "help": "of the hidden layers"},
    "weights": {"help": "a checkpoint's folder, or its name on Hugging Face"},
    "stem": {"choices": ("imagenet", "cifar"), "help": "the ResNet's first layers"},
    "filters": {"type": int, "help": "of the ResNet's first stage"},
    "epochs": {"type": int, "help": "of each task"},
    "steps": {"type": int, "help": "of training"},
    "cycles": {"type": int, "help": "through the tasks"},
    "max_steps": {"type": int, "help": "of EFC's solver"},
    "replay_size": {"type": int, "help": "examples replayed at each step"},
    "examples": {"type": int, "help": "of each task that a curve is measured on"},
    "every": {"type": int, "help": "steps between evaluations, away from a switch"},
    "peers": {"required": True, "help": "a Python with the peers, such as PyTorch or Avalanche"},
    "repeats": {"type": int, "help": "how many timings each figure is the median of"},
    "against": {"help": "an earlier commit of cljax to compare with"},
    "seconds": {"type": int, "help": "stop after so long"},
}


def main(
    entry_point: str, description: str | None, parts: Parts, paper: Paper | None = None
) -> None:
    """Calls the part that the command line names, as `part(output, **flags)`, or else the `paper`.

    `entry_point` is the folder's `__main__.py`, beside which its results lie.
    """
    folder = Path(entry_point).resolve().parent
    style = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        f"python -m experiments.{folder.name}", description=description, formatter_class=style
    )
    if paper:
        sizes = "; ".join(f"{size}: {meaning}" for size, meaning in SIZES.items())
        parser.add_argument("--size", choices=SIZES, help=f"default: documented. {sizes}")
        parser.add_argument("--out", dest="whole_out", metavar="OUT", type=Path, help=_OUT)
        parser.add_argument("--data-dir", dest="whole_data", metavar="DIR", **FLAGS["data_dir"])
    commands = parser.add_subparsers(dest="part", required=not paper, title="parts, to run alone")
    for name, part in parts.items():
        text = inspect.getdoc(part) or ""
        command = commands.add_parser(
            name, help=text.partition("\n")[0], description=text, formatter_class=style
        )
        command.add_argument("--out", type=Path, help=_OUT)
        for argument in list(inspect.signature(part).parameters.values())[1:]:
            _add_flag(command, argument.name, argument.default)
    flags = vars(parser.parse_args())
    size, out, data_dir = (flags.pop(name, None) for name in ("size", "whole_out", "whole_data"))
    if named := flags.pop("part"):
        if size or out or data_dir:
            parser.error(f"A part has no --size, and takes its flags after its name: {named} ...")
        parts[named](_output(folder, flags.pop("out")), **flags)
    elif paper:
        size = size or "documented"
        usual = None if size == "documented" else Path("runs", f"{folder.name}-{size}")
        paper.run(_output(folder, out or usual), size, data_dir)


def _output(folder: Path, out: Path | None) -> Output:
    return Output(out, out) if out else Output(folder / "results")


def _add_flag(command: argparse.ArgumentParser, name: str, default: Any) -> None:
    options = FLAGS[name] | {"default": default}
    if name == "rows":
        options["choices"] = list(default)
    elif default not in (None, False, inspect.Parameter.empty):
        options["help"] += f" (default: {default})"
    command.add_argument(f"--{name.replace('_', '-')}", **options)
