"""Class-IL CIFAR-100 on DINOv2-small, under PyCIL's protocol."""

from experiments.common import command
from experiments.pretrained import adapted, icarl_peer, on_features, prompts, table

PARTS: command.Parts = {
    "features": on_features.main,
    "adapted": adapted.main,
    "prompts": prompts.main,
    "table": table.main,
    "icarl": icarl_peer.main,
}

if __name__ == "__main__":
    command.main(__file__, __doc__, PARTS)
