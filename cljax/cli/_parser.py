"""The command's flags. Parsing imports nothing heavy, so `--help` answers at once."""

import argparse
import difflib
from pathlib import Path
from typing import NoReturn

import cljax

_EXAMPLES = """examples:
  cljax run
  cljax run --method efc --benchmark split-mnist --scenario class
  cljax run --preset efc --method ewc,derpp --scenario task
  cljax run --data photos/ --tasks 3 --method sgd,derpp --tune-rate
  cljax run --method ewc+er --set er.buffer_size=50
  cljax run --plugin mine.py --method mine,er --set model=mine:network
  cljax run --method efc --set gain=exp --set damping=0.5
  cljax run --method er --set eval_every=1 --set eval_examples=512"""

_SWEEP_EXAMPLES = """examples:
  cljax sweep --method ewc --grid learning_rate=1e-4,1e-3 --grid strength=10,1000 --seeds 3
  cljax sweep --method ewc --search learning_rate=1e-5:1e-2 --search strength=1:1e6 --trials 20
  cljax sweep --preset stability-gap --seeds 1 --grid learning_rate=0.05,0.2,1.5 \\
      --objective average_accuracy-gap_height"""


_REPORT_EXAMPLES = """examples:
  cljax report runs/
  cljax report runs/ --name sgd "Fine-tuning" --name derpp "DER++" --order sgd,derpp
  cljax report runs/ --tensorboard

A RUN is a label as the table shows it, a method, or a run's folder."""

_MODEL_EXAMPLES = """examples:
  cljax learn birds/ --data january/ --method ranpac --set features=true
  cljax learn birds/ --data february/
  cljax predict birds/ --data unlabelled/
  cljax learn birds/ --undo"""

_LIST_EXAMPLES = """examples:
  cljax list
  cljax list derpp
  cljax list optimiser"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"cljax: {message}\n")


def parse(argv: list[str]) -> argparse.Namespace:
    parser = _Parser(prog="cljax", description="Continual learning in JAX.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"cljax {cljax.__version__}")
    commands = parser.add_subparsers(
        dest="command", required=True, metavar="{run,sweep,report,learn,predict,list}"
    )

    def command(name: str, summary: str, description: str, epilog: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name,
            help=summary,
            description=description,
            epilog=epilog,
            allow_abbrev=name == "list",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )

    listing = command(
        "list",
        "show the methods, benchmarks, presets and settings, or explain one",
        "Shows what there is, by group. With a name, explains that one.",
        _LIST_EXAMPLES,
    )
    listing.add_argument("name", metavar="NAME", nargs="?", help="any that the list shows, or all")
    run = command(
        "run",
        "train and compare methods",
        "Trains methods on a benchmark, prints a table, and saves results and figures.",
        _EXAMPLES,
    )
    sweep = command(
        "sweep",
        "rank a grid of settings, or search them, on validation data",
        "Trains a method at the points of a grid or a search, and ranks them on validation data.",
        _SWEEP_EXAMPLES,
    )
    report = command(
        "report",
        "compare finished runs",
        "Writes tables in Markdown, LaTeX and CSV, and figures as PNG and PDF.",
        _REPORT_EXAMPLES,
    )
    learn = command(
        "learn",
        "teach a saved model new data, or start one",
        "Teaches the model in a folder one more task, which may have new classes and old ones.",
        _MODEL_EXAMPLES,
    )
    predict = command(
        "predict",
        "print a saved model's predictions",
        "Prints CSV with a prediction for each input, in order.",
        _MODEL_EXAMPLES,
    )
    options = {
        "learn": _learn_options(learn) + _own_code_options(learn),
        "predict": _predict_options(predict) + _own_code_options(predict),
        "run": _shared_options(run) + _run_options(run),
        "sweep": _shared_options(sweep) + _sweep_options(sweep),
        "report": _report_options(report) + _own_code_options(report),
        "list": _own_code_options(listing),
    }

    def refuse(what: str, word: str, known: list[str]) -> NoReturn:
        hint = suggestion(word.split("=")[0], known, "See --help.")
        parser.error(f"Unknown {what} {word!r}. {hint}")

    if argv and not argv[0].startswith("-") and argv[0] not in commands.choices:
        refuse("command", argv[0], list(commands.choices))
    args, rest = parser.parse_known_args(argv or ["--help"])
    if rest:
        flags = [option.option_strings[0] for option in options.get(args.command, [])]
        refuse("argument", rest[0], flags)
    return args


def suggestion(word: str, known: list[str], otherwise: str) -> str:
    nearest = difflib.get_close_matches(word, known, n=1, cutoff=0.5)
    return f"Did you mean {nearest[0]!r}?" if nearest else otherwise


def _tasks(text: str) -> int | tuple[int, ...]:
    try:
        return tuple(map(int, text.split(","))) if "," in text else int(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected 5 or 6,2,2, got {text!r}") from None


def _own_code_options(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    add = parser.add_argument
    return [
        add(
            "--plugin",
            metavar="FILE.py|MODULE",
            action="append",
            default=[],
            help="import it, so that it can register methods",
        ),
        add("--config", metavar="FILE.toml", type=Path, help="names and settings; flags win"),
    ]


def _shared_options(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    add = parser.add_argument
    return [
        add(
            "--method",
            metavar="M",
            action="append",
            help="a+b is one learner with both; for run, commas separate several",
        ),
        add("--benchmark", metavar="B", help="default: split-digits, which needs no download"),
        add("--scenario", metavar="task|domain|class", help="default: class if split, else domain"),
        add("--preset", metavar="PAPER", help="use a paper's settings instead of the tuned ones"),
        add("--seeds", metavar="N", type=int, help="run seeds 0 to N - 1"),
        add("--epochs", metavar="N", type=int, help="for each task"),
        add(
            "--tasks", metavar="N|A,B,C", type=_tasks, help="how many tasks, or the classes in each"
        ),
        add("--set", metavar="NAME=VALUE", action="append", default=[], help="see cljax list"),
        add(
            "--data",
            metavar="PATH",
            help="your own: a .csv, an .npz, or a folder of images or text",
        ),
        add("--data-dir", metavar="DIR", help="default: $CLJAX_DATA_DIR, or the cache"),
        add("--out", metavar="DIR", help="default: a folder under runs/"),
        add("--devices", metavar="N", type=int, help="spread the work over so many"),
        add("--mesh", metavar="data=A,model=B", help="the devices' axes; a third is seeds=C"),
        add(
            "--partition",
            metavar="PATTERN=AXES",
            action="append",
            default=[],
            help="how the mesh cuts matching parameters, as in kernel=data,model",
        ),
        add("--memory", metavar="GIB", type=float, help="for runs under vmap; default: most of it"),
        add(
            "--distributed",
            metavar="HOST:PORT,N,I",
            nargs="?",
            const="auto",
            help="be process I of N; under Slurm or on a TPU slice, give no value",
        ),
        add("--local-devices", metavar="I,J", help="with --distributed, this process's own GPUs"),
        *_own_code_options(parser),
    ]


def _run_options(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    add = parser.add_argument
    spread = "what --devices divides; default: the seeds if it can, else the batch"
    return [
        add("--spread", metavar="seeds|batch|params", help=spread),
        add(
            "--tune-rate",
            action="store_true",
            help="first search each method's learning rate, on validation data of two tasks",
        ),
        add("--plan", action="store_true", help="print memory and arithmetic, and train nothing"),
        add("--repeat", metavar="RESULTS", help="run what a results.json describes"),
        add("--checkpoint-every", metavar="SECONDS", type=float, default=60, help="default: 60"),
        add("--no-checkpoint", action="store_true", help="neither save a state nor resume"),
        add("--export", action="store_true", help="save each trained decoder for transformers"),
    ]


def _learn_options(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    add = parser.add_argument
    add("folder", metavar="FOLDER", help="the model's; it is made the first time")
    return [
        add("--data", metavar="PATH", help="a table, an .npz, or a folder for each class"),
        add("--method", metavar="M", help="the first time; default: slda, or er for a regression"),
        add("--scenario", metavar="task|domain|class", help="the first time; default: class"),
        add("--set", metavar="NAME=VALUE", action="append", default=[], help="see cljax list"),
        add("--seed", metavar="N", type=int, help="the first time; default: 0"),
        add("--holdout", metavar="N", type=int, help="examples a class to score on; default: 10"),
        add("--no-holdout", dest="holdout", action="store_const", const=0, help="learn from all"),
        add("--again", action="store_true", help="learn data that the model has learnt already"),
        add("--undo", action="store_true", help="bring the version before back"),
        add("--from-run", metavar="DIR", help="start from a method that cljax run has finished"),
        add("--data-dir", metavar="DIR", help="where that run's built-in data set is"),
    ]


def _predict_options(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    add = parser.add_argument
    add("folder", metavar="FOLDER", help="the model's")
    return [
        add("--data", metavar="PATH", required=True, help="a table, an array, or images"),
        add("--task", metavar="N", type=int, help="the inputs' task, in Task-IL"),
        add("--set", metavar="model=M:F", action="append", default=[], help="a model of your own"),
    ]


def _report_options(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    add = parser.add_argument
    add("runs", metavar="DIR", nargs="+", help="holds results, at any depth")
    return [
        add("--out", metavar="DIR", default="report", help="default: report"),
        add(
            "--name",
            metavar=("RUN", "NAME"),
            nargs=2,
            action="append",
            default=[],
            help="what tables and figures call that run",
        ),
        add(
            "--order",
            metavar="RUN,RUN",
            action="append",
            default=[],
            help="put these first, in this order",
        ),
        add("--tensorboard", action="store_true", help="also write event files, under --out"),
    ]


def _sweep_options(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    add = parser.add_argument
    return [
        add("--grid", metavar="NAME=A,B", action="append", default=[], help="a setting's values"),
        add("--search", metavar="NAME=LOW:HIGH", action="append", default=[], help="its range"),
        add("--trials", metavar="N", type=int, help="how many points a search tries (default: 20)"),
        add("--objective", metavar="SUM", default="average_accuracy", help="default: %(default)s"),
    ]
