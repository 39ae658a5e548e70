"""Times a LoRA step of SmolLM2 beside transformers and PEFT, in turns."""

from collections.abc import Sequence

from cljax.models._pretrained_decoder import SMOLLM2
from experiments.common.records import Output, print_table
from experiments.speed.transformer import beside_torch

JOBS = "float32", "float32-remat", "bfloat16", "bfloat16-remat"


def main(
    out: Output,
    *,
    peers: str,
    rows: Sequence[str] = JOBS,
    repeats: int = 3,
    batch_size: int = 4,
    length: int = 256,
    weights: str = SMOLLM2,
) -> None:
    """Each side has a fresh process, on a GPU if it has one. It needs the peers of `transformer`.

    On a CPU with no instructions for bfloat16, give --rows float32 float32-remat.
    """
    records = out.records("decoder" if length == 256 else f"decoder-{length}")
    records.require_added("weights", weights, SMOLLM2)
    records.require("batch", [batch_size, length])
    found = beside_torch(
        records, "decoder_sides", rows, peers, repeats, weights, batch_size, length
    )
    print_table(["cljax / PyTorch", "ms a step", "times as fast", "peak, MiB"], found)
