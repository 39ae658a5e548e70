"""What the entries of the methods that learn at a task's end have in common."""

from typing import Any

# A stage has at least one step, which does nothing here, and so has a small batch.
WITHOUT_TRAINING: dict[str, Any] = {
    "model": "identity",
    "epochs": None,
    "steps": 1,
    "batch_size": 8,
    "learning_rate": 0.0,
}
