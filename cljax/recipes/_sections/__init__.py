"""The settings that every method has, in a typed section for each thing that they shape."""

from cljax.recipes._sections.data import DataSettings
from cljax.recipes._sections.evaluation import EvaluationSettings
from cljax.recipes._sections.model import ModelSettings
from cljax.recipes._sections.optimizer import OptimizerSettings
from cljax.recipes._sections.training import TrainingSettings
from cljax.recipes._setting import Setting

SECTIONS = DataSettings, ModelSettings, OptimizerSettings, TrainingSettings, EvaluationSettings
GENERAL: dict[str, Setting] = {own.name: own for each in SECTIONS for own in each.records()}
