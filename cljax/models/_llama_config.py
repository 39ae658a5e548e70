"""The sizes of a decoder of the Llama family, as the `config.json` of transformers gives them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from cljax._errors import InputError
from cljax.models._checkpoint import check_supported

_FAMILY = ("llama", "mistral", "qwen2")
# By model_type: what transformers takes for a key that is left out. A null is not left out.
_OMITTED: dict[str, dict[str, int]] = {
    "llama": {},
    "mistral": {"sliding_window": 4096, "num_key_value_heads": 8},
    "qwen2": {"sliding_window": 4096, "num_key_value_heads": 32},
}
_SUPPORTED = {"hidden_act": "silu", "is_causal": True, "rope_interleaved": False}
_SUPPORTED |= {"partial_rotary_factor": 1}
_ROPE_NEEDS = {
    "default": (),
    "linear": ("factor",),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"),
}
_SIZES = {
    "vocabulary": "vocab_size",
    "width": "hidden_size",
    "depth": "num_hidden_layers",
    "heads": "num_attention_heads",
    "key_heads": "num_key_value_heads",
    "hidden": "intermediate_size",
}


class Architecture(NamedTuple):
    name: str  # for messages
    vocabulary: int
    width: int
    depth: int
    heads: int
    key_heads: int
    hidden: int
    head_width: int
    frequencies: tuple[float, ...]  # of the rotary embedding, in radians a position
    epsilon: float
    tied: bool  # whether the embedding is the head too
    biased: tuple[str, ...]  # a block's dense layers that have a bias
    limit: int | None  # the longest sequence

    @classmethod
    def of(cls, config: Mapping[str, Any], name: str) -> "Architecture":
        """Refuses whatever would make the network another than the checkpoint's."""
        if (kind := config.get("model_type")) not in _FAMILY:
            raise InputError(
                f"The model_type of {name} is {kind!r}. For text, cljax reads {', '.join(_FAMILY)}."
            )
        check_supported(config, _SUPPORTED, name)
        if others := set(config.get("layer_types") or ()) - {"full_attention", "sliding_attention"}:
            raise InputError(f"The layer_types of {name} have {min(others)}, which cljax lacks.")
        config = {
            k: value for k, value in {**_OMITTED[kind], **config}.items() if value is not None
        }
        config.setdefault("num_key_value_heads", config.get("num_attention_heads"))
        if missing := [key for key in _SIZES.values() if not _is_count(config.get(key))]:
            raise InputError(f"The config of {name} gives no {missing[0]}.")
        sizes = {ours: config[key] for ours, key in _SIZES.items()}
        head_width = config.get("head_dim", sizes["width"] // sizes["heads"])
        if head_width % 2 or sizes["heads"] % sizes["key_heads"]:
            raise InputError(
                f"{name} needs heads of an even width, in equal groups for num_key_value_heads."
            )
        biased = ("query", "key", "value") * (kind == "qwen2")
        if kind == "llama":
            biased = ("query", "key", "value", "output") * config.get("attention_bias", False)
            biased += ("gate", "expand", "contract") * config.get("mlp_bias", False)
        # Within its window, attention that slides is the same as any other.
        slides = kind == "mistral" or config.get("use_sliding_window", False)
        slides |= "sliding_attention" in config.get("layer_types", ())
        limits = ["max_position_embeddings", *["sliding_window"] * slides]
        return cls(
            name,
            **sizes,
            head_width=head_width,
            frequencies=tuple(_frequencies(config, head_width, name).tolist()),
            epsilon=config.get("rms_norm_eps", 1e-6),
            tied=config.get("tie_word_embeddings", False),
            biased=biased,
            limit=min((config[key] for key in limits if key in config), default=None),
        )

    @staticmethod
    def llama_config(tied: bool, **sizes: int) -> dict[str, Any]:
        """Gives the config of a plain Llama of these sizes, with no limit on its length."""
        named: dict[str, Any] = {"model_type": "llama", "architectures": ["LlamaForCausalLM"]}
        named_sizes = {_SIZES[name]: int(size) for name, size in sizes.items()}
        named |= {"bos_token_id": None, "eos_token_id": None}  # or transformers takes 1 and 2
        return {**named, **named_sizes, "tie_word_embeddings": bool(tied)}

    def check_length(self, length: int) -> None:
        if self.limit is not None and length > self.limit:
            raise InputError(
                f"A sequence of {length:,} tokens is longer than the limit of {self.name}, "
                f"which is {self.limit:,}. Choose a shorter context."
            )


def _is_count(value: Any) -> bool:
    return isinstance(value, int) and value > 0


def _frequencies(config: Mapping[str, Any], head_width: int, name: str) -> np.ndarray:
    rope = _rope_settings(config, name)
    plain = rope["rope_theta"] ** -(np.arange(0, head_width, 2) / head_width)
    if rope["rope_type"] == "default":
        return plain
    if rope["rope_type"] == "linear":
        return plain / rope["factor"]
    # Llama 3's scaling keeps high frequencies, and divides low ones.
    turns = rope["original_max_position_embeddings"] * plain / (2 * np.pi)
    edges = rope["low_freq_factor"], rope["high_freq_factor"]
    return plain * np.interp(turns, edges, [1 / rope["factor"], 1])


def _rope_settings(config: Mapping[str, Any], name: str) -> dict[str, Any]:
    """Gathers them from wherever a version of transformers puts them."""
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if (kind := rope.get("rope_type", rope.get("type", "default"))) not in _ROPE_NEEDS:
        raise InputError(f"The rope_type of {name} is {kind!r}. cljax has linear and llama3.")
    known = {"type", "rope_type", "rope_theta", *_ROPE_NEEDS["llama3"]}
    others = dict.fromkeys(rope.keys() - known) | {"partial_rotary_factor": 1}
    check_supported(rope, others, f"The RoPE of {name}")
    key = "original_max_position_embeddings"
    original = config.get(key) or rope.get(key) or config.get("max_position_embeddings")
    base = rope.get("rope_theta") or config.get("rope_theta", 10_000)
    rope = rope | {"rope_type": kind, "rope_theta": base, key: original}
    for key in ("rope_theta", *_ROPE_NEEDS[kind]):
        if not isinstance(rope.get(key), int | float) or rope[key] <= 0:
            raise InputError(f"The RoPE of {name} needs a positive {key}, not {rope.get(key)!r}.")
    return rope
