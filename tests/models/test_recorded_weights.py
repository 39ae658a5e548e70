"""An experiment does not mix the results of different pretrained weights."""

import functools
import shutil

import pytest

from experiments.common.records import ROOT, Output
from experiments.language import agreement, pretrained
from experiments.speed import decoder

PARTS = {
    "pretrained": ("language", functools.partial(pretrained.main, corpus="absent")),
    "agreement": ("language", functools.partial(agreement.main, peers="absent", corpus="absent")),
    "decoder": ("speed", functools.partial(decoder.main, peers="absent", rows=["float32"])),
}


@pytest.mark.parametrize(("folder", "part"), PARTS.values(), ids=PARTS)
def test_the_stored_results_serve_only_the_default_weights(folder, part, tmp_path, monkeypatch):
    def contents():
        return {file: file.read_bytes() for file in tmp_path.glob("*.json")}

    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 1}, raising=False)  # as was timed
    shutil.copytree(ROOT / "experiments" / folder / "results", tmp_path, dirs_exist_ok=True)
    out, stored = Output(tmp_path, tmp_path), contents()
    with pytest.raises(SystemExit, match="has the weights.*SmolLM2-135M"):
        part(out, weights="other")
    part(out)
    assert contents() == stored


def test_new_results_keep_their_own_weights(tmp_path):
    for _ in range(2):
        Output(tmp_path).records("new").require_added("weights", "other", "usual")
    with pytest.raises(SystemExit, match="has the weights other"):
        Output(tmp_path).records("new").require_added("weights", "usual", "usual")
