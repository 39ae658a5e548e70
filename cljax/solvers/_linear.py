"""The linear systems behind a fixed point's derivative: one row an example, judged by b − A t."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from cljax._arrays import select
from cljax._devices import sum_over_devices
from cljax.solvers._verdict import negligible
from cljax.typing import Scalar

Product = Callable[[jax.Array], jax.Array]  # t to A t, both [example, entry]
_Found = tuple[jax.Array, jax.Array, jax.Array]  # a guess's t, residual and verdict

_MOST_PLAIN_STEPS, _FEWEST_KRYLOV_STEPS = 200, 100
_BASIS_ENTRIES, _FEWEST_DIRECTIONS = 2**18, 16
_MOST_AIM, _MOST_RESIDUAL = 1e-3, 1e-2  # whatever the type, and whatever the tolerance
_MOST_ROUNDING = 5e-3  # ε ‖t‖ / ‖b‖, beyond which A is singular as far as its type can tell
_MOST_ERROR = 2e-2  # relative to t
_MOST_DRIFT = 0.1  # of A t, across the error that the fixed point may have


class Options(NamedTuple):
    tol: Scalar
    eps: float
    by_error: bool  # whether to judge the error that a residual implies
    max_steps: int
    damping: Scalar
    directions: int | None
    axis_name: str | None


class _Guess(NamedTuple):
    active: jax.Array
    steps: jax.Array
    t: jax.Array
    residual: jax.Array
    found: jax.Array
    reach: jax.Array  # the most that A⁻¹ has been seen to stretch a direction


class _Search(NamedTuple):
    active: jax.Array
    steps: jax.Array
    t: jax.Array
    residual: jax.Array  # as updated, which drifts from the true one
    direction: jax.Array  # the next to try, of length 1
    sources: jax.Array  # [direction, example, entry]
    images: jax.Array  # A · sources, orthonormal
    gain: jax.Array  # the most that A has stretched a direction
    reach: jax.Array  # and A⁻¹


def solve(
    product: Product, nearby: Product, b: jax.Array, options: Options
) -> tuple[jax.Array, jax.Array]:
    """t with A t = b for an A = ∂f/∂x − I, and by row whether it can be trusted.

    Plain iteration goes first. It needs no basis, and entries of very different scales do not
    trouble it. A Krylov method takes the rows that it leaves. `nearby` is `product` as it would be
    at the other end of the fixed point's own error, which matters only where A is nearly singular.
    """
    # With b of length 1 every bound is relative, however small or large the cotangent is.
    largest = _nonzero(abs(b).max(-1, keepdims=True))
    size = _nonzero(_norm(b / largest))[:, None]
    unit = b / largest / size
    guess = _refine(product, nearby, unit, _iterate(product, unit, options), options)
    return guess.t * size * largest, guess.found


def _iterate(product: Product, b: jax.Array, options: Options) -> _Guess:
    def step(old: _Guess) -> _Guess:
        t = (old.t - (1 - options.damping) * old.residual).astype(b.dtype)
        residual = b - product(t)
        # Each entry is excused its own rounding, and no other's.
        excess = _norm(jax.nn.relu(abs(residual) - _rounding(options) * abs(t)))
        found = excess <= _aim(options, t)
        stuck = (excess <= _aim(options)) & (_norm(residual) >= _norm(old.residual))
        new: _Found = select(old.active, (t, residual, found), old[2:5])
        goes_on = old.active & ~found & ~stuck & jnp.isfinite(excess)
        return _Guess(goes_on, old.steps + 1, *new, old.reach)

    done = _norm(b) == 0
    start = _Guess(~done, jnp.int32(0), jnp.zeros_like(b), b, done, jnp.zeros_like(_norm(b)))
    return _while_active(step, start, min(options.max_steps, _MOST_PLAIN_STEPS), options)


def _refine(
    product: Product, nearby: Product, b: jax.Array, guess: _Guess, options: Options
) -> _Guess:
    """Searches again from the true residual, for as long as that halves it."""
    most_steps = max(options.max_steps, _FEWEST_KRYLOV_STEPS)
    tol = jnp.clip(options.tol, options.eps**0.75, _MOST_RESIDUAL)
    most_rounding = max(_MOST_ROUNDING, 16 * options.eps)

    def search(old: _Guess) -> _Guess:
        last = _krylov(product, old, most_steps, options)
        residual = b - (image := product(last.t))
        size, before, rounding = _norm(residual), _norm(old.residual), options.eps * _norm(last.t)
        found = size <= tol + jnp.minimum(4 * (1 + last.gain) * rounding, most_rounding)
        found &= (rounding <= most_rounding) & (_norm(nearby(last.t) - image) <= _MOST_DRIFT)
        reach = jnp.maximum(old.reach, last.reach)
        if options.by_error:
            error = reach * (size + rounding / 2)
            found &= error <= max(_MOST_ERROR, most_rounding) * _norm(last.t)
        better = old.active & ((size < before) | found)
        goes_on = old.active & (size < before / 2) & (size > _aim(options, last.t))
        new: _Found = select(better, (last.t, residual, found), old[2:5])
        return _Guess(goes_on, last.steps + 1, *new, reach)

    useful = guess.found | (_norm(guess.residual) < 1)
    t, residual = select(useful, (guess.t, guess.residual), (jnp.zeros_like(b), b))
    start = _Guess(~guess.found, jnp.int32(0), t, residual, guess.found, guess.reach)
    return _while_active(search, start, most_steps, options)


def _krylov(product: Product, guess: _Guess, most_steps: int, options: Options) -> _Search:
    """Generalised conjugate residuals, over the latest directions.

    While it keeps them all, its steps are those of GMRES. Where the residual has hardly fallen, the
    next direction is the last image, since the residual would bring nothing new.
    """
    examples, entries = guess.t.shape
    room = max(_FEWEST_DIRECTIONS, _BASIS_ENTRIES // (examples * entries))
    kept = min(entries, options.directions or room)
    floor = _rounding(options) * _norm(guess.residual)

    def step(old: _Search) -> _Search:
        source, image = old.direction, product(old.direction)
        stretch = _norm(image)
        for _ in range(2):  # once leaves too much of the others in float32
            shares = jnp.einsum("ken,en->ke", old.images.conj(), image, precision="highest")
            image -= jnp.einsum("ke,ken->en", shares, old.images, precision="highest")
            source -= jnp.einsum("ke,ken->en", shares, old.sources, precision="highest")
        new = old.active & ((left := _norm(image)) > jnp.finfo(image.dtype).eps * stretch)
        source, image = (jnp.where(new[:, None], x / left[:, None], 0) for x in (source, image))
        along = jnp.sum(image.conj() * old.residual, -1, keepdims=True)
        size = _norm(residual := old.residual - along * image)
        falls = size < 0.9 * _norm(old.residual)
        place, t = old.steps % kept, old.t + along * source
        return _Search(
            active=new & (size > jnp.maximum(_aim(options, t) / 2, floor)),
            steps=old.steps + 1,
            t=t,
            residual=residual,
            direction=select(falls, residual / _nonzero(size)[:, None], image),
            sources=old.sources.at[place].set(source),
            images=old.images.at[place].set(image),
            gain=jnp.where(old.active, jnp.maximum(old.gain, stretch), old.gain),
            reach=jnp.maximum(old.reach, _norm(source)),
        )

    size = _norm(guess.residual)
    empty = jnp.broadcast_to(jnp.zeros_like(guess.t), (kept, examples, entries))
    direction = guess.residual / _nonzero(size)[:, None]
    start = _Search(*guess[:4], direction, empty, empty, 0 * size, 0 * size)
    return _while_active(step, start, most_steps, options)


_Loop = TypeVar("_Loop", _Guess, _Search)


def _while_active(
    step: Callable[[_Loop], _Loop], start: _Loop, most_steps: int, options: Options
) -> _Loop:
    def judged(loop: _Loop) -> tuple[_Loop, jax.Array]:
        left = sum_over_devices(loop.active.sum(), options.axis_name)
        return loop, (left > 0) & (loop.steps < most_steps)

    # The verdict is carried, since a condition under `vmap` may hold no collective.
    return jax.lax.while_loop(lambda c: c[1], lambda c: judged(step(c[0])), judged(start))[0]


def _aim(options: Options, t: jax.Array | None = None) -> jax.Array:
    """A loose tolerance would hide a slow direction, which holds little of b and much of t.

    To judge the error of a `t`, the residual must come down to the rounding in that t.
    """
    aim = jnp.clip(options.tol, _rounding(options), min(options.eps**0.75, _MOST_AIM))
    if t is None or not options.by_error:
        return aim
    return jnp.minimum(aim, negligible(options.eps) * jnp.maximum(1, _norm(t)))


def _rounding(options: Options) -> float:
    return min(4 * options.eps, _MOST_AIM)


def _norm(x: jax.Array) -> jax.Array:
    return jnp.linalg.norm(x, axis=-1)


def _nonzero(x: jax.Array) -> jax.Array:
    return jnp.where(x > 0, x, 1)
