import pytest

from cljax import cli, methods, recipes
from cljax.recipes._benchmarks import EXAMPLES
from cljax.recipes._presets import PRESETS
from cljax.recipes._sections import GENERAL


@pytest.fixture
def listed(capsys):
    def call(*name):
        assert cli.main(["list", *name]) == 0
        return capsys.readouterr().out

    return call


def test_the_overview_fits_a_screen_and_every_name_on_it_is_explained(listed):
    lines = listed().splitlines()
    assert len(lines) <= 23 and max(map(len, lines)) <= 80
    names = {word for line in lines[1:-2] for word in line.replace(",", "").split()}
    assert {*methods.registry(), *PRESETS, "optimiser", "replay"} <= names
    for name in names - {"and", "a", "set;", "sets", "or"}:
        assert name.rstrip("-") in listed(name).lower()


def test_all_names_everything(listed):
    words = listed("all").split()
    assert {*methods.registry(), *EXAMPLES, "gain=bounded", "width=256"} <= set(words)
    assert set(GENERAL) <= {word.partition("=")[0] for word in words}


def test_a_method_has_its_paper_its_needs_and_the_values_that_a_run_would_take(listed):
    ewc, strength = listed("ewc"), recipes.configure("ewc")["strength"]
    assert strength != methods.registry()["ewc"].settings["strength"]
    assert f"strength={strength}" in ewc and "https://arxiv.org/abs/1612.00796" in ewc
    assert "task boundaries" in ewc and "task boundaries" not in listed("er")
    assert "transformer" in listed("l2p") and "learning_rate" not in listed("la-maml")
    assert not [m for m in methods.registry().keys() - {"sgd", "joint"} if "https" not in listed(m)]


def test_a_name_with_two_meanings_gets_both(listed):
    out = listed("efc")
    assert "Method efc" in out and "Preset efc" in out and "51.4" in out


def test_groups_settings_and_benchmarks(listed):
    assert "learning_rate=" in listed("optimiser") and "width=" not in listed("optimiser")
    assert "mlp, convnet" in listed("width") and "buffer_size=1024" in listed("buffer_size")
    assert "--seeds" in listed("seeds")
    assert "tasks=10" in listed("split-cifar100") and "angles=0,80,160" in listed("rotated-mnist")


def test_a_wrong_name_gets_the_nearest(capsys):
    assert cli.main(["list", "derp"]) == 2
    assert capsys.readouterr().err == "cljax: Unknown name 'derp'. Did you mean 'derpp'?\n"


def test_the_command_to_try_a_plug_in_imports_it(listed, scratch, own_code):
    entry = "methods.Entry('listed', 'a test', methods.er)"
    (scratch / "listed.py").write_text(f"from cljax import methods\nmethods.register({entry})")
    assert "--method listed --plugin listed.py" in listed("listed", "--plugin", "listed.py")
