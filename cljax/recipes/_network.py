"""Makes the model that a config describes."""

from collections.abc import Mapping
from typing import Any

from cljax import _checks, models
from cljax._errors import InputError
from cljax.models._adapters import as_model
from cljax.recipes._defaults import refuse_idle

_RESNETS = ("resnet18", "pretrained")
_NEEDS = {
    **dict.fromkeys(("filters", "stem"), ("model", ("resnet18",))),
    "statistics": ("model", _RESNETS),
}


def make_model(config: Mapping[str, Any], num_classes: int) -> models.Model:
    name = config["model"]
    _checks.choice("model", name, ("mlp", "convnet", *_RESNETS, "identity"))
    refuse_idle(config, _NEEDS)
    if name != "pretrained" and not config["features"]:
        refuse_idle(config, {"weights": ("model", ("pretrained", "or features=true"))})
    if name == "identity":
        return models.identity(num_classes)
    if name != "mlp" and config["features"]:
        raise InputError(f"model={name} needs images, and features=true makes vectors of them.")
    if name in _RESNETS:
        return _resnet(config, num_classes)
    _checks.count("width", config["width"])
    _checks.count("depth", config["depth"], least=0)
    network: Any = models.mlp if name == "mlp" else models.convnet
    hidden = (config["width"],) * config["depth"]
    options = {"activation": config["activation"], "init": config["init"]}
    return as_model(network(num_classes, hidden, **options))


def _resnet(config: Mapping[str, Any], num_classes: int) -> models.Model:
    statistics = config["statistics"]
    if statistics == "batch" and config["scenario"] != "task":
        raise InputError(
            "statistics=batch is for Task-IL: a test batch comes from one task, so its statistics "
            "would give the task away."
        )
    if config["model"] == "pretrained":
        return models.pretrained_resnet18(num_classes, config["weights"], statistics=statistics)
    options = {"stem": config["stem"], "statistics": statistics}
    return as_model(models.resnet18(num_classes, config["filters"], **options))
