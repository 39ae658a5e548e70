"""What the entries of the methods that learn at a task's end have in common."""

# A stage has at least one step, which does nothing here.
WITHOUT_TRAINING = {"model": "identity", "epochs": None, "steps": 1, "learning_rate": 0.0}
