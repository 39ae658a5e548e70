import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import safetensors.numpy
from helpers import KEY, close
from jax.test_util import check_grads
from sample_weights import LLAMA3, LLAMAS, SENTENCES, TOKENS, WORDS, downloaded, edit, write_llama

from cljax import data, methods, models, training
from cljax.models._frozen import trained_part
from cljax.models._llama_config import Architecture

RECORDED = json.loads(Path(__file__).with_name("decoders.json").read_text())
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M"
PROBLEM = data.Problem.sequence(12, len(WORDS))
STREAM = data.from_tasks(*[[(TOKENS, np.roll(TOKENS, -1))]] * 2, problem=PROBLEM)


def logits(model, tokens=TOKENS, params=None):
    network, tokens = trained_part(model), jnp.asarray(tokens)
    params = network.init(KEY, data.Spec(tokens[0], 1, 1))[0] if params is None else params
    return jax.jit(network.apply)(params, {}, tokens, None, None)[0].logits[0]


@pytest.fixture
def llama(tmp_path):
    return write_llama(tmp_path / "llama", **LLAMAS["tied"])


@pytest.mark.parametrize("name", LLAMAS)
def test_the_logits_of_the_family_are_those_of_transformers(name, tmp_path):
    model = models.pretrained_decoder(write_llama(tmp_path, **LLAMAS[name]))
    close(logits(model), np.array(RECORDED[name]), 2e-5)


def test_a_stored_head_is_used_and_exported_though_the_config_says_tied(tmp_path):
    edit(write_llama(tmp_path) / "config.json", tie_word_embeddings=True)
    model = models.pretrained_decoder(tmp_path)
    close(logits(model), np.array(RECORDED["tied, with a head"]), 2e-5)
    models.export(model, model.init(KEY, STREAM.spec)[0], out := tmp_path / "out")
    assert json.loads((out / "config.json").read_text())["tie_word_embeddings"] is False


@pytest.mark.slow
def test_smollm2s_logits_are_those_of_transformers():
    model = models.pretrained_decoder(downloaded(SMOLLM2, "tokenizer.json"))
    found = logits(model, RECORDED["tokens"][:1])[:, ::1009]
    assert abs(found - np.array(RECORDED[SMOLLM2])).max() < 1e-3


def test_smollm2s_tokens_are_those_of_transformers_and_text_spells_no_separator():
    tokenizer = models.pretrained_tokenizer(downloaded(SMOLLM2, "tokenizer.json"))
    assert tokenizer.encode(SENTENCES) == RECORDED["tokens"]
    assert (tokenizer.vocabulary, tokenizer.separator) == (49_152, 0) and 0 not in RECORDED[
        "tokens"
    ][1]


def test_a_tokenizer_cuts_no_document_short(llama):
    assert models.pretrained_tokenizer(llama).encode(["a b c z"]) == [[2, 3, 4, 1]]


def test_a_checkpoint_in_parts_and_in_bfloat16_is_read(llama):
    tensors = safetensors.numpy.load_file(file := llama / "model.safetensors")
    file.unlink()
    places = {name: f"part-{i % 2}.safetensors" for i, name in enumerate(tensors)}
    for part in set(places.values()):
        own = {name: x.astype(jnp.bfloat16) for name, x in tensors.items() if places[name] == part}
        safetensors.numpy.save_file(own, llama / part)
    (llama / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    close(logits(models.pretrained_decoder(llama)), np.array(RECORDED["tied"]), 0.05)


def test_no_position_sees_a_later_token():
    model, changed = models.decoder(len(WORDS), 16, key_heads=2), TOKENS.copy()
    changed[0, 7] = (changed[0, 7] + 1) % len(WORDS)
    moved = abs(logits(model) - logits(model, changed)).max(1)
    assert not moved[:7].any() and moved[7:].all()


@pytest.mark.slow
def test_the_losss_derivatives_are_finite_differences_with_and_without_remat(x64):
    labels = np.where(TOKENS == 4, -1, TOKENS[:, ::-1])
    for remat in (False, True):
        model = models.decoder(len(WORDS), 8, 2, 2, key_heads=1, tied=True, remat=remat)
        params = optax.tree.cast(model.init(KEY, STREAM.spec)[0], float)

        def loss(params, model=model):
            return PROBLEM.loss(model.apply(params, {}, TOKENS, None, None)[0].logits, labels, None)

        check_grads(jax.jit(loss), (params,), 2 - remat, eps=1e-6)


def test_remat_keeps_only_each_blocks_input():
    def kept(remat):
        model = models.decoder(len(WORDS), 32, 6, remat=remat)
        params, tokens = model.init(KEY, STREAM.spec)[0], jnp.zeros((64, 12), int)

        def pullback(params):
            return jax.vjp(lambda p: model.apply(p, {}, tokens, None, None)[0].logits, params)[1]

        return sum(
            x.size for x in jax.tree.leaves(jax.eval_shape(pullback, params))
        ) - optax.tree.size(params)

    assert kept(True) < (6 + 3) * 64 * 12 * 32 < kept(False) / 5


@pytest.mark.slow
@pytest.mark.parametrize("lora", [False, True])
def test_an_export_has_the_trained_logits_and_the_checkpoints_form(llama, tmp_path, lora):
    model = models.pretrained_decoder(llama, frozen=lora)
    model = models.with_lora(model, 2, scale=3.0, targets=["blocks", "table"]) if lora else model
    method = methods.learner(model, optax.adam(0.01), problem=PROBLEM)
    params = jax.jit(
        lambda: training.train(method, STREAM, KEY, steps=3, batch_size=1)
    )().state.params
    models.export(model, params, out := tmp_path / "deep" / "out")
    found = logits(models.pretrained_decoder(out))
    close(found, logits(model, params=params), 2e-5)
    assert abs(found - np.array(RECORDED["tied"])).max() > 0.1
    new, old = (safetensors.numpy.load_file(x / "model.safetensors") for x in (out, llama))
    assert jax.tree.map(np.shape, new) == jax.tree.map(np.shape, old)
    assert (out / "tokenizer.json").read_bytes() == (llama / "tokenizer.json").read_bytes()
    with pytest.raises(ValueError, match="not an empty folder"):
        models.export(model, params, llama)


def test_each_block_has_adapters_of_its_own(llama):
    model = models.with_lora(models.pretrained_decoder(llama, frozen=True), 2)
    params = trained_part(model).init(KEY, STREAM.spec)[0]
    shapes = {k: jax.tree.map(np.shape, x["kernel_lora"]) for k, x in params["blocks"].items()}
    down = {"down": (2, 32, 2)}
    assert shapes == {"query": down | {"up": (2, 2, 32)}, "value": down | {"up": (2, 2, 16)}}
    assert (
        list(params) == ["blocks"]
        and np.ptp(params["blocks"]["query"]["kernel_lora"]["down"], 0).all()
    )


def test_a_decoder_from_scratch_is_exported_but_not_with_an_axis_of_seeds(tmp_path):
    model = models.decoder(len(WORDS), 16, hidden=8, key_heads=2)
    params = model.init(KEY, STREAM.spec)[0]
    with pytest.raises(ValueError, match="not this decoder's"):
        models.export(model, jax.tree.map(lambda x: x[None], params), tmp_path / "out")
    assert not any(tmp_path.iterdir())
    with pytest.warns(UserWarning, match="has no tokenizer"):
        models.export(model, params, tmp_path)
    close(logits(models.pretrained_decoder(tmp_path)), logits(model), 1e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gpt2"}, "model_type of .* is 'gpt2'"),
        ({"hidden_act": "gelu"}, "hidden_act='gelu'"),
        ({"rope_scaling": {"type": "yarn"}}, "rope_type of .* is 'yarn'"),
        ({"num_hidden_layers": 3}, r"has no model\.layers\.2"),
        ({"num_hidden_layers": 1}, r"also has model\.layers\.1"),
        ({"intermediate_size": 5}, r"is \(.*24.*\), not"),
        ({"hidden_size": None}, "gives no hidden_size"),
        (
            {"max_position_embeddings": 11},
            "12 tokens is longer than the limit of .*llama, which is 11",
        ),
        ({"model_type": "mistral", "sliding_window": 8}, "which is 8"),
    ],
)
def test_a_checkpoint_that_would_be_another_network_is_refused(llama, changes, message):
    edit(llama / "config.json", **changes)
    with pytest.raises(ValueError, match=message):
        logits(models.pretrained_decoder(llama))


def architecture(kind, **keys):
    config = {"model_type": kind, "vocab_size": 9, "hidden_size": 256, "intermediate_size": 8}
    return Architecture.of(config | {"num_hidden_layers": 32, "num_attention_heads": 64} | keys, "")


@pytest.mark.parametrize(
    ("kind", "keys", "limit", "key_heads"),
    [
        ("llama", {}, None, 64),
        ("mistral", {}, 4096, 8),
        ("mistral", {"sliding_window": None}, None, 8),
        ("mistral", {"use_sliding_window": False}, 4096, 8),
        ("qwen2", {}, None, 32),
        ("qwen2", {"use_sliding_window": True}, 4096, 32),
        ("qwen2", {"num_key_value_heads": None}, None, 64),
    ],
)
def test_a_key_that_is_left_out_is_as_in_transformers_and_null_is_not(kind, keys, limit, key_heads):
    found = architecture(kind, **keys)
    assert (found.limit, found.key_heads) == (limit, key_heads)


def test_llama3s_original_length_is_by_default_the_longest():
    ropes = LLAMA3, LLAMA3 | {"original_max_position_embeddings": 64}
    found = {architecture("llama", rope_scaling=x, max_position_embeddings=64) for x in ropes}
    assert len(found) == 1


def test_other_mistakes_are_named(tmp_path):
    with pytest.raises(ValueError, match="multiple of twice the heads"):
        models.decoder(width=12)
    with pytest.raises(ValueError, match=r"row of tokens, as whole numbers, not float32\[12\]"):
        logits(models.decoder(), TOKENS / 2)
    with pytest.raises(ValueError, match="Only a decoder"):
        models.export(models.mlp(2), {}, tmp_path)
