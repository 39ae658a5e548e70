"""One small data set in each form that format 1's runs could read."""

import numpy as np
from PIL import Image

PIXELS = (np.arange(12 * 4 * 5 * 3).reshape(12, 4, 5, 3) ** 2 % 251).astype(np.uint8)
LABELS = np.arange(12) % 2
TABLE = PIXELS.reshape(12, -1)[:, :7]
ARCHIVES = {
    "images.npz": {"x": PIXELS, "y": LABELS},
    "scaled.npz": {"x": PIXELS / 255, "y": np.array(["cat", "dog"])[LABELS]},
    "whole numbers.npz": {"x": TABLE.astype(int), "y": LABELS},
    "reals.npz": {"x": TABLE / 8 - 3, "y": np.eye(2)[LABELS]},
    "split.npz": {"x_train": PIXELS, "y_train": LABELS, "x_test": PIXELS[:4], "y_test": LABELS[:4]},
}


def write(folder):
    """Gives the names of what it wrote."""
    for name, arrays in ARCHIVES.items():
        np.savez(folder / name, **arrays)
    (folder / "mapped").mkdir()
    for name, array in ARCHIVES["split.npz"].items():
        np.save(folder / "mapped" / name, array)
    for i, (image, label) in enumerate(zip(PIXELS, LABELS, strict=True)):
        for parent in ("classes", "parts/train" if i < 8 else "parts/test"):
            (place := folder / parent / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(place / f"{i}.png")
    return [*ARCHIVES, "mapped", "classes", "parts"]


def smooth_picture(height, width):
    """Waves of three colours, from black to white."""
    rows, columns, channels = np.indices((height, width, 3))
    waves = np.sin(9 * rows / height + channels) * np.cos(14 * columns / width * (1 + channels))
    return np.clip(128 + 160 * waves, 0, 255).astype(np.uint8)
