"""Your own method: replay that also holds the stored examples' features where they were.

Run it as it stands, or give it to the command, which can then sweep and report it:

    python own_method.py
    cljax run --plugin own_method.py --method feature-replay,er
"""

import jax
import jax.numpy as jnp
import optax

from cljax import data, methods, models, training
from cljax.methods import Context, Reservoir, Step, parts


def feature_replay(strength: float = 0.1, buffer_size: int = 200) -> methods.Mechanism:
    """Adds the loss on stored examples, and `strength` times the drift of their features."""

    def init(spec: data.Spec, context: Context) -> Reservoir:
        features = context.forward(spec.zeros(1), context.task).features
        return Reservoir.empty(buffer_size, spec, extras=jnp.asarray(features)[0])

    def sample(buffer: Reservoir, step: Step) -> data.Batch:
        return parts.sample_or_current_batch(buffer, step)

    def loss(buffer: Reservoir, step: Step) -> jax.Array:
        old, now = step.sampled, step.sampled_output
        drift = jnp.mean((now.features - old.extras) ** 2, -1)
        return step.mean(step.loss(now.logits, old) + strength * drift, old.mask)

    def observe(buffer: Reservoir, step: Step) -> Reservoir:
        new = step.original._replace(extras=step.output.features)
        return step.offer(buffer, new)

    return methods.Mechanism("feature_replay", init=init, sample=sample, loss=loss, observe=observe)


methods.register(methods.Entry("feature-replay", "replay that holds features", feature_replay))


def main() -> dict[str, float]:
    stream, accuracies = data.split(data.load("digits"), num_tasks=5), {}
    for name, mechanisms in {"plain": [], "feature replay": [feature_replay()]}.items():
        method = methods.learner(models.mlp(10), optax.adam(3e-3), *mechanisms)
        result = training.run(method, stream, epochs=10, batch_size=32)
        accuracies[name] = float(result.metrics["average_accuracy"].mean())
        print(f"{name}: {accuracies[name]:.1%} on all tasks at the end")
    return accuracies


if __name__ == "__main__":
    main()
