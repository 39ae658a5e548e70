"""CIFAR-100 in tasks of new classes, as ready tensors."""

import numpy as np
import torch
from torch import Tensor

CLASSES = 100
Tasks = list[tuple[Tensor, Tensor]]
_MEAN, _DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])  # ImageNet's


def class_tasks(tasks: int, x: np.ndarray, y: np.ndarray) -> Tasks:
    def task(own: np.ndarray) -> tuple[Tensor, Tensor]:
        images = torch.from_numpy(x[own]).float().div_(255).sub_(_MEAN).div_(_DEVIATION)
        return images.permute(0, 3, 1, 2), torch.from_numpy(y[own]).long()

    return [task(y // (CLASSES // tasks) == number) for number in range(tasks)]
