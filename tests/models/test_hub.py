"""Which weights a name stands for, and what is said when they cannot be had."""

import json
import shutil

import huggingface_hub
import numpy as np
import pytest
import tokenizers
from helpers import KEY
from sample_hub import NEW, OLD, serving
from sample_weights import edit, edit_tensors, write_dinov2, write_llama

from cljax import InputError, data, models
from cljax.models import _features
from cljax.models._identity import weights_identity

SPEC = data.Spec(np.zeros(4, int), 1, 1)


def doubled(tensors):
    return {name: 2 * x for name, x in tensors.items()}


def norm_of(weights):
    return np.array(models.pretrained_decoder(weights).init(KEY, SPEC)[0]["norm"]["scale"])


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)  # between the client's tries
    with serving(monkeypatch, tmp_path / "cache") as hub:
        hub.commits = {commit: write_llama(tmp_path / commit) for commit in (OLD, NEW)}
        edit_tensors(hub.commits[NEW], doubled)
        yield hub


def test_a_revision_is_recorded_and_can_be_pinned(hub):
    hub.branches = {"main": NEW, "v1": OLD}
    for name, commit in {"": NEW, f"@{OLD}": OLD, "@v1": OLD}.items():
        expected = weights_identity(hub.commits[commit]) | {"revision": commit}
        assert weights_identity(f"our/model{name}") == expected
        assert np.array_equal(norm_of(f"our/model{name}"), norm_of(hub.commits[commit]))
    assert np.array_equal(norm_of("our/model"), 2 * norm_of("our/model@v1"))


def test_all_files_come_from_one_commit_though_the_branch_moves(hub):
    models.pretrained_tokenizer("our/model")
    hub.branches["main"] = NEW
    assert np.array_equal(norm_of("our/model"), norm_of(hub.commits[OLD]))


def test_downloaded_weights_need_no_request_even_when_pinned_later(hub):
    first, requests = weights_identity("our/model"), hub.requests
    assert weights_identity("our/model") == weights_identity(f"our/model@{OLD}") == first
    norm_of("our/model"), models.pretrained_tokenizer("our/model")
    assert hub.requests == requests


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("our/gated", "our/gated is gated. Accept its terms at .* HF_TOKEN"),
        ("our/modle", "no public model of that name. Check the spelling"),
        ("our/model@v9", "has no revision v9"),
        ("our/model@", "needs a commit, a tag or a branch"),
        ("our/forbidden", r"access is denied \(403\)"),
        ("our/broken", "answered 418"),
        ("a/b/c", "no weights at a/b/c, and a name on Hugging Face is OWNER/MODEL"),
    ],
)
def test_a_refusal_has_its_own_cause_and_no_advice_on_working_offline(hub, name, message):
    for load in (models.pretrained_tokenizer, models.pretrained_preprocessing, weights_identity):
        with pytest.raises(InputError, match=message) as caught:
            load(name)
        assert "offline" not in str(caught.value) and "\n" not in str(caught.value)


def test_a_model_in_another_format_is_told_from_a_missing_one(hub):
    (hub.commits[OLD] / "model.safetensors").unlink()
    with pytest.raises(InputError, match="has no model.safetensors. cljax reads no other format"):
        norm_of("our/model")


def test_a_hub_out_of_reach_gets_the_advice_on_working_offline(hub, monkeypatch):
    hub.stop()
    with pytest.raises(InputError, match="cannot be reached .* To work offline"):
        norm_of("our/model")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="since HF_HUB_OFFLINE is set"):
        norm_of("our/model")


def test_an_export_has_its_tokenizer_while_the_hub_is_out_of_reach(hub, tmp_path):
    model, _ = models.pretrained_decoder("our/model"), models.pretrained_tokenizer("our/model")
    hub.stop()
    with pytest.warns(UserWarning, match="lacks any tokenizer_config.json.* cannot be reached"):
        models.export(model, model.init(KEY, SPEC)[0], out := tmp_path / "out")
    assert tokenizers.Tokenizer.from_file(str(out / "tokenizer.json")).encode("a b").ids == [2, 3]
    assert json.loads((out / "tokenizer_config.json").read_text())["eos_token"] == "<end>"


@pytest.mark.parametrize(
    ("write", "change"),
    [
        (write_llama, lambda x: edit_tensors(x, doubled)),
        (write_llama, lambda x: edit(x / "config.json", rope_theta=5)),
        (write_llama, lambda x: edit(x / "tokenizer.json", normalizer={"type": "Lowercase"})),
        (write_dinov2, lambda x: edit_tensors(x, doubled)),
        (write_dinov2, lambda x: edit(x / "config.json", layer_norm_eps=0.1)),
        (write_dinov2, lambda x: edit(x / "preprocessor_config.json", do_rescale=False)),
    ],
)
def test_a_folders_identity_is_its_content_and_not_its_place(write, change, tmp_path):
    first = weights_identity(folder := write(tmp_path / "first"))
    (shutil.copytree(folder, tmp_path / "copy") / "README.md").write_text("A copy")
    assert weights_identity(tmp_path / "copy") == first
    change(folder)
    assert weights_identity(folder) != first


def test_features_are_extracted_again_when_the_checkpoint_or_their_file_changes(
    tmp_path, monkeypatch
):
    folder, cache, calls = write_dinov2(tmp_path / "vit"), tmp_path / "cache", []
    monkeypatch.setattr(
        _features.FeatureExtractor, "__call__", lambda *_: calls.append(1) or np.ones((4, 999))
    )
    dataset = data.Dataset(*(np.zeros((2, 8, 8, 3), np.uint8), np.arange(2)) * 2)

    def flip_a_bit():
        (file,) = cache.iterdir()
        content = bytearray(file.read_bytes())
        content[len(content) // 2] ^= 1
        file.write_bytes(content)

    for count, change in enumerate(
        [
            lambda: None,
            flip_a_bit,
            lambda: edit_tensors(folder, doubled),
            lambda: edit(folder / "config.json", layer_norm_eps=0.1),
            lambda: edit(folder / "preprocessor_config.json", rescale_factor=0.5),
            lambda: edit(folder / "preprocessor_config.json", resample=2),
        ]
    ):
        change()
        for _ in range(2):
            found = models.pretrained_features(dataset, folder, cache_dir=cache)
        assert len(calls) == count + 1 and (found.x_test == 1).all()
