"""A language model that learns English, German and Python in turn."""

from experiments.common import command
from experiments.language import agreement, corpus, gap, llama_8b, pretrained, small

PARTS: command.Parts = {
    "corpus": corpus.main,
    "small": small.main,
    "gap": gap.main,
    "pretrained": pretrained.main,
    "agreement": agreement.main,
    "llama-8b": llama_8b.main,
}

if __name__ == "__main__":
    command.main(__file__, __doc__, PARTS)
