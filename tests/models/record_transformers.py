"""Writes transformers.json: what Hugging Face's models give, so that the tests need no PyTorch.

PYTHONPATH=tests python tests/models/record_transformers.py      # needs transformers and torch
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image
from sample_files import smooth_picture
from sample_weights import PROCESSORS, edit, write_dinov2

DINOV2, VIT = "facebook/dinov2-small", "google/vit-base-patch16-224"


def rounded(x):
    return np.asarray(x, float).round(5).tolist()


record = {"versions": {"transformers": transformers.__version__, "torch": torch.__version__}}
for name, sizes in ((DINOV2, (224, 112)), (VIT, (224, 96))):
    model = transformers.AutoModel.from_pretrained(name).eval().requires_grad_(False)
    options = {"interpolate_pos_encoding": True} if name == VIT else {}
    for size in sizes:
        x = np.random.default_rng(0).normal(size=(1, size, size, 3)).astype(np.float32)
        tokens = model(torch.from_numpy(x).permute(0, 3, 1, 2), **options).last_hidden_state
        record[f"{name} {size}"] = rounded(tokens[0, 0])
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
    pixels = processor(Image.fromarray(smooth_picture(300, 421)))["pixel_values"][0]
    record[f"{name} picture"] = rounded(np.moveaxis(np.asarray(pixels), 0, -1)[::37, ::37])

for name, changes in PROCESSORS.items():
    with tempfile.TemporaryDirectory() as folder:
        edit(write_dinov2(Path(folder)) / "preprocessor_config.json", **changes)
        processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    pixels = processor(Image.fromarray(smooth_picture(15, 20)))["pixel_values"][0]
    record[name] = rounded(np.moveaxis(np.asarray(pixels), 0, -1)[::3, ::3])

small = torch.from_numpy(smooth_picture(8, 8) / 255).permute(2, 0, 1)[None]
large = torch.nn.functional.interpolate(small, 224, mode="bicubic").clamp(0, 1)
record["enlarged"] = rounded(large[0].permute(1, 2, 0)[::37, ::37])
text = json.dumps(record, separators=(",", ":"))
Path(__file__).with_name("transformers.json").write_text(text + "\n")
