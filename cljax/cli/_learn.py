"""`cljax learn`."""

import argparse
import dataclasses
import sys
from typing import Any

from cljax._columns import text_table
from cljax._errors import InputError
from cljax._predictor.folder import ModelFolder
from cljax._predictor.learning import RepeatedData, Update, learn
from cljax._predictor.predictor import Predictor
from cljax._predictor.settings import Settings
from cljax.cli._own_code import allowed_model
from cljax.cli._values import assignments
from cljax.training import DivergenceError

_HOLDOUT = 10


def learn_command(args: argparse.Namespace) -> int:
    if args.undo and (args.data or args.from_run or args.set or args.method):
        raise InputError("--undo only brings the version before back. Give it alone.")
    if not (args.data or args.from_run or args.undo):
        raise InputError("Say what to learn from, with --data PATH.")
    folder = ModelFolder(args.folder)
    with folder.updating():
        if args.undo:
            folder.undo()
            tasks = _count(folder.described()["tasks"], "task")
            print(f"{folder.path} has its other version back, of {tasks}. --undo swaps them again.")
            return 0
        model, update = _model(args, folder), None
        if args.data:
            given = model.read(args.data)
            try:
                model, update = learn(model, given, as_task=True, again=args.again, progress=True)
            except RepeatedData as error:
                raise InputError(f"{error} Add --again to learn them twice.") from None
            except DivergenceError as error:
                print(f"cljax: {error}", file=sys.stderr)
                return 1
        folder.save(model)
    if update:
        print(_summary(model, update))
    classes = f", and knows {_count(len(model.labels), 'class')}" * bool(model.labels)
    print(f"The model in {folder.path} has learnt {_count(model.tasks, 'task')}{classes}.")
    return 0


def _model(args: argparse.Namespace, folder: ModelFolder) -> Predictor:
    """Gives the folder's model, or a run's, or else a new one."""
    given = args.file.settings | assignments(args.set)
    names = {k: getattr(args, k) or args.file.names.get(k) for k in ("method", "scenario")}
    holdout = _HOLDOUT if args.holdout is None else args.holdout
    if folder.has_model and args.from_run:
        raise InputError(f"{folder.path} holds a model already. Choose another folder.")
    if folder.has_model:
        model = folder.load(network=allowed_model(folder.described()["config"], given, args))
    elif args.from_run:
        from cljax._predictor.from_run import finished_run, from_run

        network = allowed_model(finished_run(args.from_run)["config"], given, args)
        model = from_run(args.from_run, args.seed, args.data_dir, network, holdout)
    else:
        method = names["method"] or ("er" if given.get("problem") == "regression" else "slda")
        return Predictor(Settings.of(method, names["scenario"], given, args.seed or 0, holdout))
    settings = model.settings.changed(given | {k: x for k, x in names.items() if x})
    if args.seed not in (None, settings.seed):
        raise InputError(f"The model has the seed {settings.seed}. Leave --seed out.")
    if args.holdout is not None:
        settings = dataclasses.replace(settings, holdout=args.holdout)
    return model.with_settings(settings)


def _summary(model: Predictor, update: Update) -> str:
    learnt = f"Learnt {_count(update.examples, 'example')} with {model.settings.config['method']}"
    if not model.settings.is_regression:
        learnt += f", of {update.new_classes:,} new and {update.old_classes:,} old classes"

    def cell(name: str, value: Any) -> str:
        if name == "examples":
            return f"{value:,}"
        return f"{value:.1%}" if name.startswith("accuracy") else f"{value:.4g}"

    rows = [
        {"held out": group} | {name: cell(name, value) for name, value in scores.items()}
        for group, scores in update.scores.items()
    ]
    return f"{learnt}.\n\n{text_table(rows)}\n" if rows else f"{learnt}. None is held out."


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"
