"""Writes timm.json: what timm's ResNet-18 gives, so that the tests need no PyTorch.

PYTHONPATH=tests python tests/models/record_timm.py      # needs timm
"""

import json
from pathlib import Path

import numpy as np
import timm
import torch

model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0)
record = {"versions": {"timm": timm.__version__, "torch": torch.__version__}}
for mode, shape in (
    ("eval", (1, 224, 224, 3)),
    ("eval", (2, 10, 10, 3)),
    ("train", (8, 33, 32, 3)),
):
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    with torch.no_grad():
        features = model.train(mode == "train")(torch.from_numpy(x).permute(0, 3, 1, 2))
    record[f"{mode} {shape[1]}"] = {
        "shape": shape,
        "first": features[0].double().numpy().round(6).tolist(),
    }
Path(__file__).with_name("timm.json").write_text(json.dumps(record, separators=(",", ":")) + "\n")
