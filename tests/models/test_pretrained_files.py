"""All that a checkpoint's files say is followed or refused."""

import json
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
import tokenizers
from helpers import KEY, close
from PIL import Image
from sample_files import smooth_picture
from sample_resnet import write_resnet
from sample_weights import (
    PROCESSORS,
    SENTENCES,
    WORDS,
    edit,
    edit_tensors,
    write_dinov2,
    write_llama,
)

from cljax import InputError, data, models, recipes
from cljax._jobs.export import export_seeds
from cljax.models._identity import weights_identity

RECORDED = json.loads(Path(__file__).with_name("transformers.json").read_text())
TOKENS = data.Spec(np.zeros(4, int), 1, 1)
TABLE, HEAD = "model.embed_tokens.weight", "lm_head.weight"


def read(file):
    return json.loads(file.read_text())


def zeros_for(model):
    shapes = jax.eval_shape(model.init, KEY, TOKENS)[0]
    return jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)


@pytest.fixture
def vit(tmp_path):
    return write_dinov2(tmp_path / "vit", blocks=1)


@pytest.fixture
def llama(tmp_path):
    return write_llama(tmp_path / "llama")


@pytest.fixture(scope="module")
def resnet_file(tmp_path_factory):
    return write_resnet(tmp_path_factory.mktemp("resnet")) / "model.safetensors"


@pytest.fixture
def resnet(resnet_file, tmp_path):
    (tmp_path / resnet_file.name).hardlink_to(resnet_file)
    (tmp_path / "config.json").write_text('{"architecture": "resnet18"}')
    return tmp_path


@pytest.mark.parametrize("kept", [[TABLE], [HEAD], [TABLE, HEAD]])
def test_a_tied_matrix_is_one_under_either_name_or_both(llama, kept):
    edit(llama / "config.json", tie_word_embeddings=True)
    matrix = np.arange(32 * len(WORDS), dtype="f").reshape(-1, 32)
    edit_tensors(
        llama,
        lambda x: {k: x[k] for k in x.keys() - {TABLE, HEAD}} | dict.fromkeys(kept, matrix),
    )
    params = models.pretrained_decoder(llama, frozen=True).frozen[0]
    assert "head" not in params and np.array_equal(params["embedding"]["table"], matrix)


@pytest.mark.parametrize(
    ("name", "dtype", "message"),
    [
        ("lm_head.bias", "f", "also has lm_head.bias"),
        ("score.weight", "f", "also has score.weight"),
        ("model.layers.0.self_attn.q_norm.weight", "f", "also has model.layers.0"),
        ("model.norm.weight", "int8", "is int8. cljax reads no quantised"),
    ],
)
def test_a_decoders_tensor_that_would_be_dropped_or_misread_is_refused(llama, name, dtype, message):
    edit_tensors(llama, lambda x: x | {name: np.ones(32, dtype)})
    with pytest.raises(InputError, match=message):
        models.pretrained_decoder(llama)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor=0.5"),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor=0.5"),
        ({"rope_scaling": {"type": "linear", "factor": 2, "mscale": 3}}, "mscale=3"),
        ({"rope_scaling": {"type": "linear"}}, "needs a positive factor"),
        ({"rope_interleaved": True}, "rope_interleaved=True"),
        ({"is_causal": False}, "is_causal=False"),
        ({"layer_types": ["chunked_attention"] * 2}, "chunked_attention"),
        ({"num_key_value_heads": 3}, "equal groups"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"auto_map": {"AutoModelForCausalLM": "own.Model"}}, "code of its own"),
        ({"transformers_weights": "other.safetensors"}, "transformers_weights"),
    ],
)
def test_a_decoders_setting_that_would_be_ignored_is_refused(llama, changes, message):
    edit(llama / "config.json", **changes)
    with pytest.raises(InputError, match=message):
        models.pretrained_decoder(llama)


def test_an_adapter_beside_the_weights_is_refused_and_dropout_is_named(llama, vit):
    (llama / "adapter_config.json").write_text("{}")
    with pytest.raises(InputError, match="adapter of PEFT"):
        models.pretrained_decoder(llama)
    edit(vit / "config.json", drop_path_rate=0.1)
    with pytest.warns(UserWarning, match="drop_path_rate=0.1"):
        models.pretrained_vit(3, vit)


def test_a_tokenizers_template_gives_its_start_and_adds_nothing_to_a_text(llama):
    own = tokenizers.Tokenizer.from_file(file := str(llama / "tokenizer.json"))
    special = [("<s>", 10), ("</s>", 0)]
    own.post_processor = tokenizers.processors.TemplateProcessing("<s> $A </s>", None, special)
    own.save(file)
    tokenizer = models.pretrained_tokenizer(llama)
    assert tokenizer.start == (10,) and tokenizer.encode(["a b c"]) == [[2, 3, 4]]


@pytest.mark.parametrize("name", PROCESSORS)
def test_a_picture_is_prepared_as_by_transformers_whatever_the_processor_says(vit, name):
    edit(vit / "preprocessor_config.json", **PROCESSORS[name])
    wanted = models.pretrained_preprocessing(vit)
    picture = np.asarray(wanted.of_picture(Image.fromarray(smooth_picture(15, 20))))
    mean, deviation = np.array(wanted.normalization)
    close(((picture / 255 - mean) / deviation)[::3, ::3], np.array(RECORDED[name]), 1e-4)


def test_a_processor_that_does_not_resize_takes_only_the_sizes_that_need_none(vit):
    def start(side, **options):
        spec = data.Spec(np.zeros((side, side, 3), "f"), 3, 1)
        jax.eval_shape(models.pretrained_vit(3, vit, **options).init, KEY, spec)

    edit(vit / "preprocessor_config.json", do_resize=False)
    wanted, x = models.pretrained_preprocessing(vit), smooth_picture(15, 20) / 255
    x = (x - wanted.normalization[0]) / wanted.normalization[1]
    close(wanted.of_batch(jnp.asarray(x)[None])[0], x[3:11, 6:14], 1e-5)
    with pytest.raises(InputError, match="do_resize=False .* is 6 by 6. Give image_size"):
        start(6)
    edit(vit / "preprocessor_config.json", do_center_crop=False, size=8)
    with pytest.raises(InputError, match="is 12 by 12"):
        start(12)
    start(8), start(12, image_size=8)


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("preprocessor_config", {"do_pad": True}, "do_pad=True"),
        ("preprocessor_config", {"do_flip_channel_order": True}, "do_flip_channel_order"),
        ("preprocessor_config", {"image_processor_type": "ConvNextImageProcessor"}, "ConvNext"),
        ("preprocessor_config", {"size": {"height": 8, "width": 12}}, "needs a square"),
        ("preprocessor_config", {"size": {"shortest_edge": 8, "longest_edge": 9}}, "edge alone"),
        ("preprocessor_config", {"crop_size": 12}, "pads no image"),
        ("preprocessor_config", {"do_center_crop": False}, "keeps an image's shape"),
        ("preprocessor_config", {"rescale_factor": 0}, "no usable"),
        ("preprocessor_config", {"resample": 0}, "must be 2 or 3"),
        ("config", {"patch_size": 2}, "patch_size is 4, not 2"),
        ("config", {"image_size": [4, 36]}, "square RGB image"),
        ("config", {"mlp_ratio": 4}, "mlp_ratio is 1.0, not 4"),
        ("config", {"num_attention_heads": 3}, "3 heads cannot share"),
    ],
)
def test_a_vits_setting_that_would_be_ignored_is_refused(vit, file, changes, message):
    edit(vit / f"{file}.json", **changes)
    with pytest.raises(InputError, match=message):
        models.pretrained_vit(3, vit)


def test_a_vit_is_read_from_shards_with_any_classifier_but_not_with_registers(vit):
    whole = models.pretrained_vit(3, vit, frozen=True).frozen
    tensors = safetensors.numpy.load_file(file := vit / "model.safetensors")
    file.rename(vit / "body.safetensors")
    index = {"weight_map": dict.fromkeys(tensors, "body.safetensors") | {"x": "more.safetensors"}}
    (vit / "model.safetensors.index.json").write_text(json.dumps(index))
    safetensors.numpy.save_file({"classifier.bias": np.ones(2)}, vit / "more.safetensors")
    close(models.pretrained_vit(3, vit, frozen=True).frozen, whole, 0)
    registers = {"embeddings.register_tokens": np.ones(2)}
    safetensors.numpy.save_file(registers, vit / "more.safetensors")
    with pytest.raises(InputError, match="also has embeddings.register_tokens"):
        models.pretrained_vit(3, vit)


def test_a_resnet_takes_its_scaling_from_timms_config(resnet):
    before = weights_identity(resnet)
    edit(resnet / "config.json", pretrained_cfg={"mean": [0.5] * 3, "std": [0.25] * 3})
    assert weights_identity(resnet) != before
    config = recipes.configure("sgd", model="pretrained", weights=str(resnet), tasks=1)
    inputs = recipes.make_stream(config).test[0].batch(jnp.arange(2)).inputs
    expected = (data.load("digits").x_test[:2] / 255 - 0.5) / 0.25
    close(inputs, expected.repeat(3, -1), 1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architecture": "resnetblur18"}, "its architecture is 'resnetblur18'"),
        ({"global_pool": "max"}, "global_pool='max'"),
        ({"model_args": {"output_stride": 8}}, "output_stride=8"),
        ({"model_args": {"norm_layer": "groupnorm"}}, "norm_layer='groupnorm'"),
    ],
)
def test_another_network_with_a_resnets_tensors_is_refused(resnet, changes, message):
    edit(resnet / "config.json", **changes)
    with pytest.raises(InputError, match=message):
        models.pretrained_resnet18(3, resnet)


@pytest.mark.parametrize("kind", ["vit", "resnet"])
def test_pixels_that_were_scaled_by_their_own_statistics_are_refused(kind, request):
    weights, digits = request.getfixturevalue(kind), data.load("digits")
    model = (models.pretrained_vit if kind == "vit" else models.pretrained_resnet18)(10, weights)
    with pytest.raises(InputError, match=r"Give the stream normalize=\[\[0.4"):
        jax.eval_shape(model.init, KEY, data.split(digits, 2).joint().spec)
    normalize = models.pretrained_preprocessing(weights).normalization
    jax.eval_shape(model.init, KEY, data.split(digits, 2, normalize=normalize).spec)


def test_the_byte_decoders_export_has_a_tokenizer_of_its_bytes_and_an_end(tmp_path):
    models.export(model := models.decoder(width=8), zeros_for(model), tmp_path)
    tokenizer = models.pretrained_tokenizer(tmp_path)
    texts = [*SENTENCES, "".join(map(chr, range(0x800)))]
    assert tokenizer.encode(texts) == [list(text.encode()) for text in texts]
    own = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    assert own.decode(list(texts[0].encode())) == texts[0]
    assert read(tmp_path / "config.json")["eos_token_id"] == tokenizer.separator == 256
    assert own.token_to_id(read(tmp_path / "tokenizer_config.json")["eos_token"]) == 256


@pytest.mark.parametrize("vocabulary", [len(WORDS), 257])
def test_a_decoder_is_exported_with_the_tokenizer_that_is_named(llama, tmp_path, vocabulary):
    model, out = models.decoder(vocabulary, 8), tmp_path / "out"
    models.export(model, zeros_for(model), out, tokenizer=llama)
    tokenizer = models.pretrained_tokenizer(out)
    assert (tokenizer.encode(["a b"]), tokenizer.separator) == ([[2, 3]], 0)
    assert read(out / "tokenizer_config.json")["eos_token"] == "<end>"


def test_a_checkpoints_own_settings_for_generating_are_exported(llama, tmp_path):
    names = "tokenizer_config.json", "generation_config.json", "chat_template.jinja"
    for name in names:
        (llama / name).write_text(json.dumps({"from": name}))
    models.export(model := models.pretrained_decoder(llama), zeros_for(model), tmp_path / "out")
    assert [read(tmp_path / "out" / name)["from"] for name in names] == list(names)


def test_the_command_completes_an_export_that_has_no_tokenizer(tmp_path):
    model, folder = models.decoder(width=8), tmp_path / "model-seed-0"
    folder.mkdir()
    for name in ("config.json", "notes.txt"):
        (folder / name).write_text("{}")
    job = SimpleNamespace(config={"seeds": [0], "method": "sgd"}, plan=SimpleNamespace(model=model))
    export_seeds(job, jax.tree.map(lambda x: x[None], zeros_for(model)), tmp_path, replace=False)
    assert models.pretrained_tokenizer(folder).separator == 256
    assert (folder / "notes.txt").exists() and list(tmp_path.iterdir()) == [folder]
