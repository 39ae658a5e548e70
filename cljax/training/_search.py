"""A search within ranges of settings, whose trials go side by side and may be given up early."""

import contextlib
import dataclasses
import itertools
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm

from cljax.data import Stream
from cljax.methods import Method
from cljax.training._result import Result
from cljax.training._runner import Runner
from cljax.training._study import Proposal, Range, Study, edge_notes
from cljax.training._trials import Point, Trainer, Trial, average_accuracy, rank

TRIALS = 20
_LEAST_ROUNDS = 4  # under `vmap`, so that later trials can learn from earlier ones


class _NoBar:
    """Stands for a runner's bar of steps. Through it an interrupted search stops its threads."""

    is_stopped = False

    def update(self, steps: int) -> None:
        if self.is_stopped:
            raise CancelledError

    def set_postfix_str(self, text: str, refresh: bool) -> None:
        pass


def search(
    make: Callable[..., Method],
    stream: Stream | Sequence[Stream],
    ranges: Mapping[str, tuple[float, float]],
    trials: int = TRIALS,
    seeds: int | Sequence[int] = 1,
    *,
    objective: Callable[[Result], jax.Array] = average_accuracy,
    progress: bool | str = True,
    on_trial: Callable[[Trial], None] | None = None,
    **options: Any,
) -> list[Trial]:
    """Searches real settings within their ranges with Optuna, and gives the trials, best first.

    Each point is proposed from those before it. Under the default objective, a trial is given up at
    a stage's end if its accuracy so far is below the median. It warns if the best lies at an edge.

    Args:
      make: `make(**settings)` gives the method. The values are traced.
      stream: As in `sweep`.
      ranges: The lowest and highest value of each setting. Positive ones are searched by factors.
      trials: How many points to try.
      **options: The other arguments of `sweep`.
    """
    checked = {name: Range.of(name, bounds) for name, bounds in ranges.items()}
    study = Study(checked, trials, prunes=objective is average_accuracy)
    options |= {"objective": objective, "progress": progress}
    with contextlib.ExitStack() as stack:
        trainer = search_trainer(stack, study, make, stream, corners(checked), seeds, **options)
        found = run_study(study, lambda point: trainer, progress, on_trial)
    warn_of_edges(checked, found)
    return found


def corners(ranges: Mapping[str, Range]) -> list[Point]:
    """Gives the point with all the lowest values, and that with all the highest."""
    return [{name: own[end] for name, own in ranges.items()} for end in (0, 1)]


def warn_of_edges(ranges: Mapping[str, Range], trials: list[Trial]) -> None:
    for note in () if np.isnan(trials[0].score) else edge_notes(ranges, trials[0].settings):
        warnings.warn(note, stacklevel=3)


def search_trainer(
    stack: contextlib.ExitStack,
    study: Study,
    make: Callable[..., Method],
    stream: Stream | Sequence[Stream],
    points: list[Point],
    seeds: int | Sequence[int],
    **options: Any,
) -> Trainer:
    most = max(1, study.budget // _LEAST_ROUNDS)
    trainer = Trainer(stack, make, stream, points, seeds, most_points=most, **options)
    trainer.share_first_stage(points, _NoBar(), only_all=True)
    return trainer


@dataclasses.dataclass
class _Round:
    """Trials that one runner trains. Those that have ended are None."""

    trainer: Trainer
    proposals: list[Proposal | None]
    runner: Runner

    @classmethod
    def begin(cls, trainer: Trainer, proposals: list[Proposal]) -> "_Round":
        (inputs,) = trainer.rounds([proposal.point for proposal in proposals])
        return cls(trainer, list(proposals), trainer.runner(inputs))

    def ended_trials(self, study: Study) -> list[tuple[Proposal, Trial]]:
        """Takes off those that have finished, diverged or been given up in the latest stage."""
        stages, seeds = self.runner.position.stage, len(self.trainer.seeds)
        last, accuracies = stages == len(self.trainer.stages.totals), self.runner.accuracy_so_far()
        failed = (self.runner.history.stages.failed_at >= 0).any(1)
        ending: dict[int, tuple[Proposal, slice, int | None]] = {}
        for i, proposal in enumerate(self.proposals):
            own = slice(i * seeds, (i + 1) * seeds)
            if proposal and (last or failed[own].any()):
                ending[i] = proposal, own, None
            elif proposal and study.gives_up(proposal, stages - 1, float(accuracies[own].mean())):
                ending[i] = proposal, own, stages
        runs = self.trainer.scored(self.runner.result()) if ending else []
        self.proposals = [None if i in ending else x for i, x in enumerate(self.proposals)]
        return [(x, Trial.of(x.point, runs[own], pruned)) for x, own, pruned in ending.values()]


def run_study(
    study: Study,
    trainer_of: Callable[[Point], Trainer],
    progress: bool | str,
    on_trial: Callable[[Trial], None] | None,
) -> list[Trial]:
    """Trains what the study proposes until it has no more, and gives the trials, best first.

    All rounds that are under way take a stage, and then report in turn. So timing changes nothing.
    """
    trials: list[Trial] = []
    rounds: list[_Round] = []
    label = progress if isinstance(progress, str) else None
    bar = tqdm(total=study.budget, desc=label, unit="trial", disable=not progress)
    with bar, ThreadPoolExecutor() as threads, contextlib.ExitStack() as stack:
        stack.callback(setattr, steps := _NoBar(), "is_stopped", True)
        while rounds := _refilled(rounds, study, trainer_of):
            turns = threads.map if rounds[0].trainer.rounds_at_once > 1 else map
            list(turns(lambda own: own.runner.take_stage(steps), rounds))
            for proposal, trial in itertools.chain(*(own.ended_trials(study) for own in rounds)):
                trials.append(trial)
                study.finish(proposal, trial)
                if on_trial is not None:
                    on_trial(trial)
            rounds = [own for own in rounds if any(own.proposals)]
            bar.update(study.finished - bar.n)
    return sorted(trials, key=lambda trial: rank(trial.score))


def _refilled(
    rounds: list[_Round], study: Study, trainer_of: Callable[[Point], Trainer]
) -> list[_Round]:
    """Begins rounds until the machine is full. A point of another trainer gets its own."""
    while not rounds or len(rounds) < rounds[0].trainer.rounds_at_once:
        waiting: dict[Trainer, list[Proposal]] = {}
        while proposal := study.ask():
            trainer = trainer_of(proposal.point)
            waiting.setdefault(trainer, []).append(proposal)
            if sum(map(len, waiting.values())) >= min(own.points_a_round for own in waiting):
                break
        if not waiting:
            break
        rounds = rounds + [_Round.begin(*pair) for pair in waiting.items()]
    return rounds
