"""The rules of docs/reference/design.md that keep the library open to more methods."""

import ast
import graphlib
import importlib
import sys
from pathlib import Path

import pytest

import cljax
from cljax import cli, methods, recipes
from cljax.methods import _families, _replay

SOURCE = Path(cljax.__file__).parent
# Each may import those before it.
ORDER = ["checks", "losses", "solvers", "linear", "metrics", "curvature", "function_space", "optim"]
ORDER += ["buffers", "data", "models", "methods", "training", "recipes", "_store", "_jobs"]
ORDER += ["_predictor", "estimators", "report", "testing", "cli"]
METHOD_FILES = sorted({Path(module.__file__) for module in _families.BUILT_IN.values()})


def imported(file):
    """The dotted names that it takes from cljax."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("cljax"):
            yield from (f"{node.module}.{alias.name}".split(".")[1:] for alias in node.names)


@pytest.mark.parametrize("package", ORDER)
def test_imports_run_one_way(package):
    later = ORDER[ORDER.index(package) + 1 :]
    for file in [*SOURCE.glob(f"{package}/**/*.py"), *SOURCE.glob(f"{package}.py")]:
        assert not [name for name in imported(file) if name[0] in later], file


def test_every_package_has_its_place():
    assert {*ORDER, "InputError"} == {*cljax.__all__, "cli", "_store", "_jobs", "_predictor"}


def test_no_modules_import_each_other_in_a_circle():
    """A package's own `__init__` only gathers names, and is left out."""
    files = (file for file in SOURCE.rglob("*.py") if file.stem != "__init__")
    modules = {file.relative_to(SOURCE).with_suffix("").parts: file for file in files}
    needs = {
        module: {tuple(own) for name in imported(file) for own in (name, name[:-1])} & set(modules)
        for module, file in modules.items()
    }
    assert len(list(graphlib.TopologicalSorter(needs).static_order())) == len(modules)


@pytest.mark.parametrize("file", METHOD_FILES, ids=lambda file: file.stem)
def test_a_built_in_method_uses_only_what_a_plug_in_may(file):
    for *packages, name in imported(file):
        module = importlib.import_module(".".join(["cljax", *packages]))
        assert name in module.__all__ and not any(own.startswith("_") for own in packages)
    attributes = (x for x in ast.walk(ast.parse(file.read_bytes())) if isinstance(x, ast.Attribute))
    named_tuples = {"_replace", "_asdict", "_make"}
    assert not {x.attr for x in attributes if x.attr.startswith("_")} - named_tuples


def test_a_copy_of_a_methods_file_is_a_plug_in(scratch, own_code, capsys):
    source = (SOURCE / "methods/_regularisation/lwf.py").read_text("utf-8")
    renamed = "import dataclasses\nregister(dataclasses.replace(ENTRIES[0], name='my-lwf'))"
    copy = f"{source}\nfrom cljax.methods import register\n{renamed}"
    (scratch / "mine.py").write_text(copy, "utf-8")
    assert cli.main(["list", "my-lwf", "--plugin", "mine.py"]) == 0
    assert "temperature=2.0" in capsys.readouterr().out


def test_one_file_in_a_familys_folder_adds_a_method(tmp_path, monkeypatch, own_code):
    (tmp_path / "novel.py").write_text(
        "from cljax.methods import Entry, Mechanism\n"
        "def novel(pull=2.0): return Mechanism('novel', penalty=lambda state, params: pull)\n"
        "ENTRIES = [Entry('novel', 'a new one', novel)]\n"
    )
    monkeypatch.setattr(_replay, "__path__", [*_replay.__path__, str(tmp_path)])
    monkeypatch.setattr(_families, "BUILT_IN", {})
    own_code.clear()
    try:
        assert _families.register_families()["novel"]().name == "novel"
        assert recipes.configure("novel+er")["novel.pull"] == 2
        assert isinstance(recipes.make_method(recipes.configure("novel"), 10), methods.Method)
    finally:
        del sys.modules["cljax.methods._replay.novel"]
