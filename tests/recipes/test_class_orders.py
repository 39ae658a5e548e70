import json

import pytest
from helpers import close

from cljax import cli, recipes

FLAGS = ["--method", "er", "--set", "epochs=2", "--set", "batch_size=8", "--set", "width=16"]


def run(folder, order, *flags):
    assert (
        cli.main(["run", *FLAGS, "--set", f"class_order={order}", "--out", str(folder), *flags])
        == 0
    )
    return json.loads((folder / "results.json").read_text())


@pytest.mark.slow
def test_each_seed_has_the_order_and_the_result_that_it_has_alone(tmp_path, capsys):
    both = run(tmp_path / "both", "by-seed", "--seeds", "2")
    out = capsys.readouterr().out
    mean = 50 * sum(both["metrics"]["average_accuracy"])
    assert "2 seeds, each with its own class order" in out and f"{mean:.1f} ±" in out
    assert both["classes_by_seed"][0] != both["classes_by_seed"][1]
    for seed in range(2):
        alone = run(
            tmp_path / str(seed), "shuffled", "--seeds", "2", "--set", f"stream_seed={seed}"
        )
        assert alone["classes"] == both["classes_by_seed"][seed]
        close(alone["accuracy"][seed], both["accuracy"][seed], 1e-6)
    assert run(tmp_path / "both", "by-seed", "--seeds", "2")["accuracy"] == both["accuracy"]

    capsys.readouterr()
    folders = str(tmp_path / "both"), str(tmp_path / "0")
    assert cli.main(["report", *folders, "--out", str(tmp_path / "report")]) == 0
    assert capsys.readouterr().out.count("5 tasks") == 2  # they are not one comparison


@pytest.mark.slow
def test_a_sweep_scores_each_seed_in_its_own_order():
    def scores(**stream):
        config = recipes.configure("sgd", seeds=[3, 1], epochs=1, width=8, **stream)
        return recipes.sweep(config, {"learning_rate": [0.01]}, progress=False)[0].scores

    order = recipes.make_stream(recipes.configure("sgd", class_order="by-seed"), seed=1).classes
    close(scores(class_order="by-seed")[1], scores(class_order=sum(map(list, order), []))[1], 1e-6)


def test_no_one_stream_stands_for_all_the_seeds():
    config = recipes.configure("sgd", class_order="by-seed")
    with pytest.raises(ValueError, match="Give seed="):
        recipes.make_stream(config)
    with pytest.raises(ValueError, match="trajectory"):
        recipes.make_stream(config | {"trajectory": 5}, seed=0)
