"""Transformers' checkpoints: real ones if they are at hand, and tiny ones of random weights."""

import json

import huggingface_hub.constants  # which finds its cache now, before a test moves the user's
import numpy as np
import pytest
import safetensors.numpy
import tokenizers

WIDTH, PATCH, SIZE = 8, 4, 8
MEAN, DEVIATION = [0.4, 0.5, 0.6], [0.2, 0.25, 0.5]


LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMAS = {  # what each tiny decoder's config has beside its sizes
    "tied": {"tie_word_embeddings": True, "rope_theta": 100.0, "rms_norm_eps": 0.01},
    "biased": {"attention_bias": True, "mlp_bias": True, "head_dim": 6},
    "llama3": {
        "rope_theta": 50.0,
        "rope_scaling": LLAMA3 | {"original_max_position_embeddings": 32},
    },
    "linear": {"rope_parameters": {"rope_type": "linear", "factor": 3.0, "rope_theta": 20.0}},
    "qwen2": {"model_type": "qwen2", "sliding_window": 4, "use_sliding_window": False},
    "mistral": {"model_type": "mistral", "sliding_window": 12},
}
SQUARE = {"height": SIZE, "width": SIZE}
PROCESSORS = {  # what each changes in the tiny DINOv2's preprocessor_config.json
    "unscaled": {"do_rescale": False},
    "rescaled": {"rescale_factor": 1 / 127.5},
    "bytes": {"do_rescale": False, "do_normalize": False},
    "rescaled alone": {"rescale_factor": 0.01, "do_normalize": False},
    "cropped alone": {"do_resize": False},
    "as it is": {"do_resize": False, "do_center_crop": False},
    "a bare size": {"size": 12},
    "vit": {"image_processor_type": "ViTImageProcessor", "size": 12, "resample": 2},
    "deit": {"image_processor_type": "DeiTImageProcessor", "size": SQUARE, "crop_size": 6},
}
WORDS = ["<end>", "<unknown>", *"abcdefghi"]
TOKENS = np.random.default_rng(0).integers(len(WORDS), size=(1, 12))
SENTENCES = ["Grüße aus Köln, 2026!\n\tdef f(x): return x", "It says <|endoftext|> and 你好 🙂"]


def downloaded(name, own="preprocessor_config.json"):
    for file in ("model.safetensors", "config.json", own):
        if not isinstance(huggingface_hub.try_to_load_from_cache(name, file), str):
            pytest.skip("the pretrained weights have not been downloaded")
    return name


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def edit_tensors(folder, change):
    """`change` takes the tensors by name, and gives those to keep."""
    file = folder / "model.safetensors"
    safetensors.numpy.save_file(change(safetensors.numpy.load_file(file)), file, {"format": "pt"})


def write_dinov2(folder, blocks=2, **config):
    """As Hugging Face's transformers saves one."""
    rng, tensors = np.random.default_rng(0), {}

    def unit(name, *shape):
        weight = rng.normal(size=shape) / np.prod(shape[1:]) ** 0.5 if shape[1:] else np.ones(shape)
        tensors.update({f"{name}.weight": weight, f"{name}.bias": 0.1 * rng.normal(size=shape[0])})

    unit("embeddings.patch_embeddings.projection", WIDTH, 3, PATCH, PATCH)
    tensors["embeddings.cls_token"] = rng.normal(size=(1, 1, WIDTH))
    tensors["embeddings.position_embeddings"] = rng.normal(size=(1, 10, WIDTH))
    for block in (f"encoder.layer.{i}" for i in range(blocks)):
        for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
            unit(f"{block}.attention.{name}", WIDTH, WIDTH)
        for i in (1, 2):
            unit(f"{block}.norm{i}", WIDTH)
            unit(f"{block}.mlp.fc{i}", WIDTH, WIDTH)
            tensors[f"{block}.layer_scale{i}.lambda1"] = rng.uniform(0.5, 1, WIDTH)
    unit("layernorm", WIDTH)

    folder.mkdir(exist_ok=True)
    tensors = {name: x.astype(np.float32) for name, x in tensors.items()}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    sizes = {"model_type": "dinov2", "num_hidden_layers": blocks, "num_attention_heads": 2}
    (folder / "config.json").write_text(json.dumps(sizes | config))
    wanted = {"size": {"shortest_edge": 10}, "do_center_crop": True, "crop_size": SIZE}
    wanted |= {"image_mean": MEAN, "image_std": DEVIATION, "resample": 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(wanted))
    return folder


def write_llama(folder, **changes):
    """Two blocks, whose four heads share two of keys, and a tokenizer of `WORDS`."""
    config = {"model_type": "llama", "vocab_size": len(WORDS), "hidden_size": 32, "eos_token_id": 0}
    config |= {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    config |= {"intermediate_size": 24, "max_position_embeddings": 64} | changes
    rng, tensors, head = np.random.default_rng(0), {}, config.get("head_dim", 8)

    def unit(name, *shape, bias=False):
        weight = (
            rng.normal(size=shape) / shape[1] ** 0.5 if shape[1:] else rng.uniform(0.5, 2, shape)
        )
        tensors[f"{name}.weight"] = weight
        if bias:
            tensors[f"{name}.bias"] = 0.3 * rng.normal(size=shape[0])

    unit("model.embed_tokens", len(WORDS), 32)
    for block in ("model.layers.0", "model.layers.1"):
        for name, heads in {"q": 4, "k": 2, "v": 2}.items():
            bias = config.get("attention_bias") or config["model_type"] == "qwen2"
            unit(f"{block}.self_attn.{name}_proj", heads * head, 32, bias=bias)
        unit(f"{block}.self_attn.o_proj", 32, 4 * head, bias=config.get("attention_bias"))
        for name, shape in {"gate": (24, 32), "up": (24, 32), "down": (32, 24)}.items():
            unit(f"{block}.mlp.{name}_proj", *shape, bias=config.get("mlp_bias"))
        for name in ("input", "post_attention"):
            unit(f"{block}.{name}_layernorm", 32)
    unit("model.norm", 32)
    if not config.get("tie_word_embeddings"):
        unit("lm_head", len(WORDS), 32)

    folder.mkdir(exist_ok=True)
    tensors = {name: x.astype(np.float32) for name, x in tensors.items()}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config))
    words = tokenizers.models.WordLevel({word: i for i, word in enumerate(WORDS)}, "<unknown>")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.enable_truncation(2)  # as some checkpoints' files have it
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder
