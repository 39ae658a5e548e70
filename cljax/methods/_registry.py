"""Methods by name, with what each supports. The command and the shared tests read it."""

import dataclasses
import inspect
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cljax._checks import InputError
from cljax.data._task import SCENARIOS
from cljax.methods._agem import agem
from cljax.methods._cclis import cclis
from cljax.methods._csqn import csqn
from cljax.methods._efc import efc
from cljax.methods._ewc import ewc, oewc
from cljax.methods._function_memory import function_memory, retrain
from cljax.methods._gcr import gcr
from cljax.methods._hnet import hnet
from cljax.methods._interface import Mechanism
from cljax.methods._lwf import lwf
from cljax.methods._pah import pah
from cljax.methods._pnn import pnn
from cljax.methods._replay import der, derpp, er
from cljax.methods._si import si
from cljax.methods._slda import slda


@dataclasses.dataclass(frozen=True)
class Entry:
    """A named method.

    Attributes:
      name: What `--method` calls it.
      summary: One line for `cljax list`.
      factory: Gives its mechanism, or several. Its arguments, which all need defaults, are the
        method's settings.
      scenarios: Those it supports.
      defaults: General settings that belong to the method, such as its head or its stream.
      hyperparameter: A setting that the outcome is differentiable in, or None if the method makes
        discrete choices that depend on its settings.
    """

    name: str
    summary: str
    factory: Callable[..., Mechanism | Sequence[Mechanism]] = lambda: ()
    scenarios: tuple[str, ...] = SCENARIOS
    defaults: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    hyperparameter: str | None = "learning_rate"

    @property
    def settings(self) -> dict[str, Any]:
        """The factory's arguments, with their defaults."""
        return {k: p.default for k, p in inspect.signature(self.factory).parameters.items()}


_ENTRIES: dict[str, Entry] = {}


def register(entry: Entry) -> None:
    """Makes a method available by name in this process."""
    if entry.name in _ENTRIES:
        raise InputError(f"A method named {entry.name!r} is registered already.")
    if bare := [k for k, v in entry.settings.items() if v is inspect.Parameter.empty]:
        raise InputError(f"The setting {bare[0]!r} of {entry.name} needs a default.")
    _ENTRIES[entry.name] = entry


def registry() -> Mapping[str, Entry]:
    """The registered methods, by name."""
    return types.MappingProxyType(_ENTRIES)


register(Entry("sgd", "plain training on each task in turn: the lower bound"))
register(Entry("joint", "all tasks at once: the upper bound", defaults={"schedule": "joint"}))
register(Entry("ewc", "elastic weight consolidation", ewc, hyperparameter="strength"))
register(Entry("oewc", "online EWC", oewc, hyperparameter="decay"))
register(Entry("si", "synaptic intelligence", si, hyperparameter="damping"))
register(
    Entry("csqn", "EWC with a sampled quasi-Newton correction", csqn, hyperparameter="strength")
)
register(Entry("lwf", "learning without forgetting", lwf, hyperparameter="temperature"))
register(Entry("er", "experience replay", er, hyperparameter="strength"))
register(Entry("der", "dark experience replay", der, hyperparameter="alpha"))
register(Entry("derpp", "DER++: replay of logits and labels", derpp, hyperparameter="beta"))
register(Entry("agem", "averaged gradient episodic memory", agem))
register(Entry("gcr", "replay of a coreset that matches gradients", gcr, hyperparameter=None))
register(Entry("cclis", "contrastive replay with importance sampling", cclis, hyperparameter=None))
register(Entry("pnn", "progressive networks: a frozen column a task", pnn, scenarios=("task",)))
register(
    Entry(
        "hnet",
        "a hypernetwork that generates the weights",
        hnet,
        scenarios=("task",),
        hyperparameter="beta",
    )
)
register(
    Entry(
        "slda",
        "streaming LDA: closed form, with no network and no replay",
        slda,
        defaults={"model": "identity", "epochs": 1, "learning_rate": 0.0},
        hyperparameter="shrinkage",
    )
)
register(
    Entry(
        "efc",
        "equilibrium Fisher control",
        efc,
        defaults={"head": "frozen", "head_init": "least-squares"},
        hyperparameter="beta",
    )
)
register(
    Entry(
        "pah",
        "prototype-augmented hypernetworks",
        pah,
        scenarios=("task",),
        hyperparameter="temperature",
    )
)
register(
    Entry(
        "function-memory",
        "working memory: holds the outputs on cached inputs still",
        function_memory,
        hyperparameter="strength",
    )
)
register(
    Entry(
        "retrain", "retraining on the same cache, with labels", retrain, hyperparameter="strength"
    )
)
register(
    Entry(
        "hcgd",
        "plain training with steps corrected in function space; any method takes correction=hcgd",
        defaults={"correction": "hcgd"},
    )
)
