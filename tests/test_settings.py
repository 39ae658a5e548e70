"""No changed setting passes in silence if it cannot take effect."""

import warnings

import jax
import pytest

from cljax import cli, methods, recipes
from cljax.methods._core.registry import registered
from cljax.recipes._general import GENERAL
from cljax.recipes._presets import PRESETS
from cljax.recipes._validation import entry_faults
from cljax.training._checkpoint.fingerprint import digest, traced_method

SMALL = {"width": 3, "depth": 1}
# The method, where the setting has no effect, the setting, and what gives it one.
CASES = [
    ("sgd", {"model": "resnet18", "filters": 1}, {"width": 5}, {"model": "mlp", "filters": 64}),
    ("sgd", {"depth": 0}, {"activation": "tanh"}, {"depth": 1}),
    ("sgd", {"depth": 0}, {"backbone": "frozen"}, {"depth": 1}),
    ("sgd", {}, {"head_ridge": 0.5}, {"head_init": "least-squares"}),
    ("sgd", {}, {"stream_seed": 1}, {"class_order": "shuffled"}),
    ("sgd", {}, {"grow_batch": True}, {"schedule": "cumulative"}),
    ("sgd", {"optimizer": "sgd"}, {"restart_optimizer": False}, {"momentum": 0.5}),
    ("hcgd", {"optimizer": "sgd"}, {"hcgd_feedback": False}, {"momentum": 0.5}),
    ("slda", {}, {"bandwidth": 2.0}, {"fourier_features": 4}),
    ("slda", {}, {"learning_rate": 0.1}, {"model": "mlp"}),
    ("efc", {}, {"leak": 0.1}, {"controller": "one-shot"}),
    ("efc", {"controller": "one-shot"}, {"max_steps": 3}, {"controller": "proportional"}),
    ("cclis", {"probe_steps": 1}, {"passes": 2}, {"augment": "crop-flip"}),
]


def caught(fn):
    with warnings.catch_warnings(record=True) as found:
        warnings.simplefilter("always")
        return fn(), " ".join(str(one.message) for one in found)


@pytest.mark.parametrize(("method", "where", "change", "cure"), CASES, ids=str)
def test_a_setting_that_the_release_took_gets_a_warning_only_where_it_is_idle(
    method, where, change, cure
):
    (name,) = change
    _, idle = caught(lambda: recipes.configure(method, **where | change))
    _, working = caught(lambda: recipes.configure(method, **where | change | cure))
    assert f"{name} has no effect with" in idle and name not in working


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("ewc+er", {"model": "resnet18", "width": 5}),
        ("er+slda", {"model": "mlp", "bandwidth": 2.0}),
        ("sgd", {"model": "mine:network", "depth": 5}),
        ("sgd", {"model": "pretrained", "backbone": "shared", "backbone_scale": 0.1}),
    ],
)
def test_where_the_release_would_not_have_run_it_is_refused(method, settings):
    with pytest.raises(ValueError, match=f"{list(settings)[-1]} has no effect"):
        recipes.configure(method, **settings)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.* has no effect")
@pytest.mark.parametrize(("method", "where", "change", "cure"), CASES[1:], ids=str)
def test_the_traced_program_agrees(method, where, change, cure):
    def program(settings):
        config = recipes.configure(method, **SMALL | settings)
        stream = recipes.make_stream(config)
        options = recipes.training_options(config, stream)
        sizes = jax.tree.leaves(options["batch_size"])
        return traced_method(recipes.make_method(config, 10), stream.spec), digest(stream), {*sizes}

    assert program(where) == program(where | change)
    assert program(where | cure) != program(where | cure | change)


def test_no_default_preset_or_stored_config_warns():
    names = [
        (m, "split-digits", s, None) for m, e in methods.registry().items() for s in e.scenarios
    ]
    for name, preset in PRESETS.items():
        names += [(m, *where, name) for where, cells in preset.cells.items() for m in cells]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for method, benchmark, scenario, preset in names:
            recipes.configure(**recipes.configure(method, benchmark, scenario, preset=preset))
    assert not [fault for entry in methods.registry().values() for fault in entry_faults(entry)]


def test_each_record_has_help_and_takes_its_own_default():
    for name, setting in GENERAL.items():
        assert setting.help and setting.group != "method"
        if setting.check:
            setting.check(name, setting.default)
            with pytest.raises(ValueError, match=name):
                setting.check(name, "nonsense")


def test_a_config_that_is_edited_by_hand_warns_when_it_is_built():
    with pytest.warns(UserWarning, match="head_scale has no effect with head_init=random"):
        recipes.make_method(recipes.configure("sgd") | {"head_scale": 2.0}, 10)


def test_some_effects_depend_on_the_data():
    def said(tasks):
        config = recipes.configure("sgd", scenario="domain", tasks=tasks, active_classes="task")
        return caught(lambda: recipes.training_options(config, recipes.make_stream(config)))[1]

    assert "active_classes has no effect" in said(5) and not said(4)


def test_a_registered_method_may_still_shadow_a_general_setting_but_is_warned():
    entry = methods.Entry("deep", "", lambda depth=1: methods.er(depth))
    with registered(entry), pytest.warns(UserWarning, match="'depth' of deep shadows"):
        assert recipes.configure("deep")["depth"] == 1


def test_an_entrys_own_condition_is_refused_alone_and_in_a_combination():
    applies = {"size": ("use=true", lambda config: config["use"])}
    with registered(methods.Entry("mine", "", lambda use=False, size=1: (), applies=applies)):
        for method in ("mine", "er+mine"):
            with pytest.raises(
                ValueError, match="size has no effect with use=false. It is for use=true"
            ):
                recipes.configure(method, size=2)
            recipes.configure(method, size=2, use=True)


@pytest.mark.slow
def test_the_command_warns_of_a_grid_and_of_each_method(tmp_path, capsys):
    small = ["--method", "slda", "--tasks", "1", "--set", "per_class=4", "--out", str(tmp_path)]
    assert cli.main(["sweep", *small, "--grid", "bandwidth=1,2"]) == 0
    assert (
        capsys.readouterr().err.count("warning: bandwidth has no effect with fourier_features=0")
        == 1
    )
    assert cli.main(["run", *small, "--set", "width=5", "--no-checkpoint"]) == 0
    assert "warning: slda: width has no effect with model=identity" in capsys.readouterr().err
    assert cli.main(["sweep", "--method", "ewc+er", "--grid", "head_scale=1,2"]) == 2
    assert "head_scale has no effect" in capsys.readouterr().err
