"""A program written against a release keeps working. `tests/stored` is never rewritten."""

import inspect
import json

import pytest
import surface
from stored_runs import STORED

from cljax import methods, recipes, training
from cljax.training._options import Options

REMOVED = {"reader"}  # each has its upgrade step in the changelog


@pytest.fixture(params=["surface", "0.2"], ids=["0.1", "0.2"])
def recorded(request):
    folder = STORED / request.param
    return lambda name: json.loads((folder / f"{name}.json").read_text())


def breaks(released, present):
    """What a call that fitted the released arguments could trip over."""
    positional = [name for name, kind, *_ in released if kind != "KEYWORD_ONLY"]
    places = [name for name, kind, *_ in present if kind != "KEYWORD_ONLY"]
    found = [] if places[: len(positional)] == positional else ["order"]
    given_anyway = [argument[:2] for argument in present]  # a required one may gain a default
    found += [argument[0] for argument in released if argument not in [*present, *given_anyway]]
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
    # These defaults give the same results: `scan` follows the model, and `objective` has a name.
    changed = {"training.run": ["scan"], "training.sweep": ["objective"]}
    assert {name: what for name, what in broken.items() if what} == changed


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


@pytest.mark.parametrize("function", [training.train, training.run])
def test_the_loops_options_have_one_set_of_defaults(function):
    arguments = inspect.signature(function).parameters
    assert Options(**{k: arguments[k].default for k in vars(Options())}) == Options()
