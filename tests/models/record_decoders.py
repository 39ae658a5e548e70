"""Writes decoders.json: what Hugging Face's decoders give, so that the tests need no PyTorch.

PYTHONPATH=tests python tests/models/record_decoders.py      # needs transformers, torch and pytest
"""

import json
import tempfile
from pathlib import Path

import torch
import transformers
from sample_weights import LLAMAS, SENTENCES, TOKENS, edit, write_llama

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M"


def logits(name, tokens):
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return model(torch.tensor(tokens)).logits[0].detach().double().numpy().round(5)


record = {"versions": {"transformers": transformers.__version__, "torch": torch.__version__}}
for name, config in LLAMAS.items():
    with tempfile.TemporaryDirectory() as folder:
        record[name] = logits(write_llama(Path(folder), **config), TOKENS).tolist()
with tempfile.TemporaryDirectory() as folder:
    edit(write_llama(Path(folder)) / "config.json", tie_word_embeddings=True)
    record["tied, with a head"] = logits(folder, TOKENS).tolist()
tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM2, split_special_tokens=True)
record["tokens"] = tokenizer(SENTENCES)["input_ids"]
record[SMOLLM2] = logits(SMOLLM2, record["tokens"][:1])[:, ::1009].tolist()
Path(__file__).with_name("decoders.json").write_text(
    json.dumps(record, separators=(",", ":")) + "\n"
)
