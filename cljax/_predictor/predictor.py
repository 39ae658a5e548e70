"""A model with all that it needs to predict, and to go on learning."""

import dataclasses
from typing import Any

import jax
import numpy as np

from cljax import data, methods
from cljax._errors import InputError
from cljax._predictor.history import History
from cljax._predictor.inputs import Form, later_inputs
from cljax._predictor.programs import Programs, programs_for
from cljax._predictor.reading import Given, labelled
from cljax._predictor.settings import Settings
from cljax.data._dataset import check_width
from cljax.data._lazy import LazyImages
from cljax.data._normalize import Scaling


@dataclasses.dataclass(frozen=True, eq=False)
class Predictor:
    """It never changes: learning gives a new one, so a failure leaves the old one whole.

    Attributes:
      settings: What the user chose.
      form: Of its inputs. It and the next four are None until it has learnt.
      scaling: Of the inputs, or of their features.
      targets: A regression's mean and deviation, each shaped like one target.
      programs: For its present capacity.
      state: The learner's, without frozen weights.
      labels: The class of each output, as the user first gave it.
      outputs: Each class's output, by `name_of` its label.
      tasks: How many it has learnt.
      steps: How many batches it has learnt outside any task.
      history: Of its updates.
      opening: The first few inputs and labels of a stream of batches, while the scale follows them.
    """

    settings: Settings
    form: Form = None  # type: ignore[assignment]
    scaling: Scaling = None  # type: ignore[assignment]
    targets: Any = None
    programs: Programs = None  # type: ignore[assignment]
    state: methods.State = None  # type: ignore[assignment]
    labels: tuple[Any, ...] = ()
    outputs: dict[str, int] = dataclasses.field(default_factory=dict)
    tasks: int = 0
    steps: int = 0
    history: History = History()
    opening: tuple[np.ndarray, np.ndarray] | None = None

    def replace(self, **fields: Any) -> "Predictor":
        return Predictor(**(vars(self) | fields))

    @property
    def columns(self) -> Any:
        return self.form and self.form.columns

    def with_settings(self, settings: Settings) -> "Predictor":
        """Takes those that `Settings.changed` gave."""
        if settings.config is self.settings.config:
            return self.replace(settings=settings)
        return self.replace(settings=settings, programs=programs_for(settings, self.programs.spec))

    def read(self, x: Any, y: Any = None) -> Given:
        """Finds labelled examples, by the columns and classes that it knows."""
        return labelled(x, y, self.settings.config, self.columns, self.outputs)

    def scores(self, inputs: Any, task: Any = None, progress: bool = False) -> np.ndarray:
        """Gives each class's logit, in the order of `labels`, or a regression's targets."""
        x = self.features(later_inputs(inputs, self.form, self.settings), progress)
        scores = self.scores_of(x, self._tasks(task, len(x)))
        if not np.isfinite(scores).all():
            row = np.isfinite(scores).reshape(len(x), -1).all(1).argmin()
            raise InputError(f"The model's output for input {row} is not finite. Check its scale.")
        return scores

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        return scores if self.settings.is_regression else np.array(self.labels)[scores.argmax(1)]

    def features(self, x: Any, progress: bool = False) -> Any:
        return self.settings.extractor([x], progress) if self.settings.config["features"] else x

    def scores_of(self, x: Any, tasks: np.ndarray) -> np.ndarray:
        """Does what `scores` does, for what `features` gave."""
        logits = self.programs.logits(self.state, self.stored(x), self.scaling[1:], tasks)
        if self.targets is None:
            return logits[:, : len(self.labels)]
        mean, deviation = self.targets
        return logits.reshape(len(x), *mean.shape) * deviation + mean

    def stored(self, x: Any) -> Any:
        """Gives inputs the type in which they reach the device, whatever type they came in."""
        if isinstance(x, LazyImages):
            return x
        x = np.asarray(self.scaling.centred(x))
        if x.dtype == np.uint8 and self.form.dtype == "uint8":
            return x
        dtype = self.programs.spec.inputs.dtype
        if not np.can_cast(x.dtype, dtype, "same_kind"):
            raise InputError(f"The model reads {dtype}, and would round these {x.dtype}.")
        if dtype.kind in "iu":
            check_width(x, "X")
        return x.astype(dtype, copy=False)

    def taught(self, y: np.ndarray) -> np.ndarray:
        """Gives outputs or targets as the learner takes them."""
        if self.targets is None:
            return y.astype(np.int32)
        mean, deviation = map(np.ravel, self.targets)
        return ((y - mean) / deviation).astype(jax.dtypes.canonicalize_dtype(float))

    def _tasks(self, task: Any, count: int) -> np.ndarray:
        if self.settings.config["scenario"] != "task":
            if task is not None:
                raise InputError("Only a model with the scenario task is told the task.")
            return np.zeros(count, np.int32)
        tasks = np.asarray(-1 if task is None else task)
        fits = tasks.shape in ((), (count,)) and tasks.dtype.kind in "iu"
        if not fits or not 0 <= tasks.min() <= tasks.max() < self.tasks:
            raise InputError(f"In Task-IL, give the inputs' task, from 0 to {self.tasks - 1}.")
        return np.full(count, tasks, np.int32)

    def __reduce__(self) -> Any:
        """Compiled programs are made again after pickling."""
        return _unpickled, (vars(self) | {"programs": None}, self.programs and self.programs.spec)


def _unpickled(fields: dict[str, Any], spec: data.Spec | None) -> Predictor:
    return Predictor(**fields).replace(programs=spec and programs_for(fields["settings"], spec))
