"""A program written against a release keeps working. `tests/stored` is never rewritten."""

import json
from pathlib import Path

import pytest
import surface

from cljax import methods, recipes

NAMES, FLAGS, RECIPES = (
    json.loads((Path(__file__).parent / "stored" / "surface" / f"{name}.json").read_text())
    for name in ("names", "flags", "recipes")
)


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


def test_every_name_is_there_with_its_arguments():
    present = surface.names()
    assert not NAMES.keys() - present.keys()
    broken = {name: breaks(old, present[name]) for name, old in NAMES.items() if old is not None}
    assert not {name: what for name, what in broken.items() if what}


def test_every_flag_is_there():
    present = surface.flags()
    assert {flag: present.get(flag) for flag in FLAGS} == FLAGS


def test_every_method_setting_and_preset_is_there():
    for name, old in RECIPES["methods"].items():
        entry = methods.registry()[name]
        assert set(old["scenarios"]) <= set(entry.scenarios)
        assert set(old["settings"]) <= set(recipes.configure(name))
    configs = [recipes.configure("sgd", benchmark) for benchmark in RECIPES["benchmarks"]]
    assert set(RECIPES["settings"]) <= set().union(*configs)
    for preset, covered in RECIPES["presets"].items():
        for benchmark, scenario in covered:
            assert recipes.configure("sgd", benchmark, scenario, preset=preset)["preset"] == preset
