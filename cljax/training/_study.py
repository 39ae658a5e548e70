"""An Optuna study, which proposes a search's points and says which to give up."""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from cljax import checks
from cljax._errors import InputError
from cljax.training._trials import Point

_EDGE = 0.1  # of a range's length, at each end
_SPREAD = 8  # the most trials that are spread evenly, before the sampler has enough to go by
_BEFORE_PRUNING = 3  # trials that must have come to their end


class Range(NamedTuple):
    """The values that a setting may take. If all are positive, each factor counts alike."""

    low: float
    high: float
    whole: bool = False

    @classmethod
    def of(cls, name: str, bounds: Any, whole: bool = False) -> "Range":
        """Checks a user's pair."""
        pair = isinstance(bounds, Sequence) and len(bounds) == 2
        real = pair and all(isinstance(x, numbers.Real) and not isinstance(x, bool) for x in bounds)
        if not real or not -math.inf < bounds[0] < bounds[1] < math.inf:
            raise InputError(
                f"The range of {name} must be two finite numbers, the lower first, got {bounds!r}."
            )
        kind = int if whole else float
        return cls(kind(bounds[0]), kind(bounds[1]), whole)

    @property
    def is_logarithmic(self) -> bool:
        return self.low > 0

    def at(self, share: float) -> float:
        """Gives the value so far along it."""
        low, high = self.low, self.high
        value = low * (high / low) ** share if self.is_logarithmic else low + (high - low) * share
        return round(value) if self.whole else float(value)

    def edge_at(self, value: float) -> str | None:
        """Names the end near which a value lies, if any. Nothing is sought below 0."""
        scale = math.log if self.is_logarithmic and value > 0 else float
        share = (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))
        return "lower" if share <= _EDGE and self.low else "upper" if share >= 1 - _EDGE else None

    def rounded(self, value: float) -> float:
        """Keeps three digits, or as many more as a narrow range needs."""
        if self.whole:
            return value
        narrowness = max(abs(self.low), abs(self.high)) / (self.high - self.low)
        digits = 3 + max(0, int(math.log10(narrowness)))
        return min(max(float(f"{value:.{digits}g}"), self.low), self.high)


def edge_notes(ranges: Mapping[str, Range], best: Point) -> list[str]:
    return [
        f"The best {name}, {best[name]:g}, is at the {edge} edge of its range, "
        f"{own.low:g} to {own.high:g}. A better one may lie beyond."
        for name, own in ranges.items()
        if (edge := own.edge_at(best[name]))
    ]


class Proposal(NamedTuple):
    point: Point
    trial: Any  # Optuna's


class Study:
    """The first points are spread evenly, and a tree-structured Parzen estimator proposes the rest.

    A proposal follows from the trials before it alone. Those below the median are pruned.

    Args:
      budget: How many trials it has in all.
      choices: The values of the settings that are not searched within a range.
      prunes: Whether a low accuracy so far foretells a low score.
      where: `storage` and `study_name`, for Optuna. By default it is kept in memory.
    """

    def __init__(
        self,
        ranges: Mapping[str, Range],
        budget: int,
        choices: Mapping[str, Sequence[Any]] | None = None,
        *,
        prunes: bool = True,
        **where: Any,
    ) -> None:
        import optuna  # it takes a quarter of a second, which only a search should pay

        checks.count("trials", budget)
        if not ranges:
            raise InputError("A search needs the range of at least one setting.")
        self.ranges, self.budget, self._prunes, self._optuna = ranges, budget, prunes, optuna
        self._spread = min(_SPREAD, (budget + 1) // 2)
        self._states = optuna.trial.TrialState
        self._choices = {k: {repr(x): x for x in own} for k, own in (choices or {}).items()}
        kinds: Any = optuna.distributions
        self._space = {k: kinds.CategoricalDistribution([*x]) for k, x in self._choices.items()}
        for name, own in ranges.items():
            kind = kinds.IntDistribution if own.whole else kinds.FloatDistribution
            self._space[name] = kind(own.low, own.high, log=own.is_logarithmic)
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)  # it announces every study
        pruner = optuna.pruners.MedianPruner(_BEFORE_PRUNING)
        self._study = optuna.create_study(
            direction="maximize", pruner=pruner, load_if_exists=True, **where
        )
        optuna.logging.set_verbosity(verbosity)

    @property
    def trials(self) -> list[Any]:
        """Optuna's that are under way or have ended, and were not abandoned."""
        states = self._states.RUNNING, self._states.COMPLETE, self._states.PRUNED
        return self._study.get_trials(deepcopy=False, states=states)

    @property
    def finished(self) -> int:
        return sum(trial.state.is_finished() for trial in self.trials)

    def ask(self) -> Proposal | None:
        """Gives a point that has not been tried, or None once the budget is spent."""
        while len(before := self.trials) < self.budget:
            number = len(self._study.get_trials(deepcopy=False))
            if len(before) < self._spread:
                self._study.enqueue_trial(self._evenly_spread(number))
            self._study.sampler = self._optuna.samplers.TPESampler(
                n_startup_trials=self._spread // 2, seed=number
            )
            trial = self._study.ask(self._space)
            point = self._point(trial.params)
            same = [t for t in before if t.params and self._point(t.params) == point]
            if not same:
                return Proposal(point, trial)
            self.tell(Proposal(point, trial), same[0].value if self._is_whole(same[0]) else None)
        return None

    def gives_up(self, proposal: Proposal, stage: int, accuracy: float) -> bool:
        """Takes the accuracy so far, if it is known. The first stage shows no forgetting."""
        if not self._prunes or stage == 0 or math.isnan(accuracy):
            return False
        # The pruner compares a trial's best report, so later ones are lifted above all earlier.
        proposal.trial.report(stage + math.tanh(accuracy) / 2, stage)
        return proposal.trial.should_prune()

    def finish(self, proposal: Proposal, trial: Any) -> None:
        """Takes a `Trial`."""
        self.tell(proposal, trial.score)

    def tell(self, proposal: Proposal, score: float | None) -> None:
        """A trial with no score, such as one that diverged, counts among the worst."""
        if score is None or math.isnan(score):
            self._study.tell(proposal.trial, state=self._states.PRUNED)
        else:
            self._study.tell(proposal.trial, score)

    def add(self, point: Point, score: float | None) -> None:
        """Adds a trial that was made elsewhere. A point outside the ranges is left out."""
        if all(own.low <= point[name] <= own.high for name, own in self.ranges.items()):
            self._study.enqueue_trial({name: point[name] for name in self.ranges})
            self.tell(Proposal(point, self._study.ask(self._space)), score)

    def _evenly_spread(self, number: int) -> dict[str, Any]:
        """Gives a point of Halton's sequence."""
        from scipy.stats import qmc

        shares = iter(qmc.Halton(len(self._space), seed=0).fast_forward(number).random()[0])
        values: dict[str, Any] = {name: own.at(next(shares)) for name, own in self.ranges.items()}
        return values | {
            k: [*own][int(next(shares) * len(own))] for k, own in self._choices.items()
        }

    def _is_whole(self, trial: Any) -> bool:
        return trial.state == self._states.COMPLETE

    def _point(self, values: Mapping[str, Any]) -> Point:
        chosen = {name: own[values[name]] for name, own in self._choices.items()}
        return {name: own.rounded(values[name]) for name, own in self.ranges.items()} | chosen
