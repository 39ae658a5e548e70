"""cljax beside Avalanche and PyTorch."""

from experiments.common import command
from experiments.speed import accelerator, benchmark

PARTS: command.Parts = {
    "benchmark": benchmark.main,
    "accelerator": accelerator.main,
}

if __name__ == "__main__":
    command.main(__file__, __doc__, PARTS)
