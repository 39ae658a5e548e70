"""A program written against a release keeps working. `tests/stored` is never rewritten."""

import inspect
import json
from pathlib import Path

import pytest
import surface

from cljax import methods, recipes
from cljax.methods._core.registry import registered
from cljax.recipes._stored import format_1_defaults, upgrade, without_later_settings
from cljax.training._checkpoint.fingerprint import traced_method

REMOVED = {"reader"}  # each has its upgrade step in the changelog


@pytest.fixture(params=["surface", "0.2"], ids=["0.1", "0.2"])
def recorded(request):
    folder = Path(__file__).parent / "stored" / request.param
    return lambda name: json.loads((folder / f"{name}.json").read_text())


def breaks(released, present):
    """What a call that fitted the released arguments could trip over."""
    positional = [name for name, kind, *_ in released if kind != "KEYWORD_ONLY"]
    places = [name for name, kind, *_ in present if kind != "KEYWORD_ONLY"]
    found = [] if places[: len(positional)] == positional else ["order"]
    found += [argument[0] for argument in released if argument not in present]
    required = [a for a in present if len(a) == 2 and not a[1].startswith("VAR")]
    return found + [argument[0] for argument in required if argument not in released]


@pytest.mark.parametrize(
    ("present", "expected"),
    [
        (lambda a, b=1, new=0, *, c=2, newer=0: 0, []),
        (lambda a, new=0, b=1, *, c=2: 0, ["order"]),
        (lambda a, b=3, *, c=2: 0, ["b"]),
        (lambda a, b=1, *, d: 0, ["c", "d"]),
    ],
)
def test_the_guard_sees_what_breaks_a_call(present, expected):
    released = surface.arguments(lambda a, b=1, *, c=2: 0)
    assert breaks(released, surface.arguments(present)) == expected


def test_every_name_is_there_with_its_arguments(recorded):
    names, present = recorded("names"), surface.names()
    assert not names.keys() - present.keys()
    broken = {name: breaks(old, present[name]) for name, old in names.items() if old is not None}
    assert not {name: what for name, what in broken.items() if what}


def test_every_flag_is_there(recorded):
    flags, present = recorded("flags"), surface.flags()
    assert {flag: present.get(flag) for flag in flags} == flags


def test_every_method_setting_and_preset_is_there(recorded):
    released = recorded("recipes")
    for name, old in released["methods"].items():
        entry = methods.registry()[name]
        assert set(old["scenarios"]) <= set(entry.scenarios)
        assert set(old["settings"]) <= set(recipes.configure(name))
    configs = [recipes.configure("sgd", benchmark) for benchmark in released["benchmarks"]]
    assert set(released["settings"]) - REMOVED <= set().union(*configs)
    for preset, covered in released["presets"].items():
        for benchmark, scenario in covered:
            assert recipes.configure("sgd", benchmark, scenario, preset=preset)["preset"] == preset


# Each was free for a method to use, and is now a general setting too.
TAKEN_SINCE = [("warmup", 100), ("updates", 3), ("accumulate", 0.5), ("dropout", 0.5)]
TAKEN_SINCE += [("heads", 3), ("context", "wide"), ("shuffle", False), ("lora_rank", 2)]
SMALL = {"width": 3, "depth": 1, "tasks": 2, "steps": 1}


def own_method(name, got):
    """Plain training with one setting, whose values go to `got`."""

    def factory(**settings):
        got.append(settings[name])
        return ()

    own = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=7)
    factory.__signature__ = inspect.Signature([own])
    return registered(methods.Entry("mine", "", factory))


@pytest.mark.filterwarnings("ignore:.*shadows the general one")
@pytest.mark.parametrize(("name", "value"), TAKEN_SINCE)
def test_a_methods_setting_with_a_later_general_name_reaches_only_its_factory(name, value):
    def built(config):
        stream = recipes.make_stream(config)
        method = recipes.make_method(config, stream.num_classes)
        return traced_method(method, stream.spec), recipes.training_options(config, stream)

    with own_method(name, got := []):
        config, usual = (recipes.configure("mine", **SMALL | own) for own in ({name: value}, {}))
        assert (config[name], usual[name]) == (value, 7)
        assert config == usual | {name: value} == recipes.configure(**config)
        got.clear()
        assert built(config) == built(recipes.configure("sgd", **SMALL, learning_rate=1e-3))
        assert set(got) == {value}
        named = without_later_settings(upgrade(config))  # what a folder's name is hashed from
        assert named == {key: config[key] for key in [*format_1_defaults(config), name]}


@pytest.mark.filterwarnings("ignore:.*(shadows the general one|gave the same results)")
def test_a_sweep_over_such_a_setting_keeps_its_name():
    with own_method("warmup", got := []):
        config, seen = recipes.configure("mine", **SMALL), []
        trials = recipes.sweep(config, {"warmup": [100]}, progress=False, on_trial=seen.append)
    assert trials[0].settings == seen[0].settings == {"warmup": 100} and got[-1] == 100
