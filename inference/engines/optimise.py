"""The mode of any energy, by an optax transformation of its gradient."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from inference.engines.curvature import Curvature, by_part, hessian, positive
from inference.engines.model import Energy, Parameters
from models.arrays import Array

SHORT_STEP = 0.3  # in logs; over a longer one, the curvature itself changes
MAX_STEP = 2.0  # of `plain_newton`, in any parameter
BACKTRACK = 0.4  # the part of a failed step that is tried next
SLACK = 1e-7  # by which rounding may raise the energy


class Mode(NamedTuple):
    parameters: Parameters
    log_density: Array  # with what one more step would gain
    steps: Array
    converged: Array


class _Search(NamedTuple):
    """The best point so far, and the step to try from it."""

    parameters: Parameters
    energy: Array
    steepest: Array  # the greatest element of the gradient there
    gain: Array  # that the step would bring, were it Newton's
    step: Parameters
    state: optax.OptState


def newton(curvature: Curvature) -> optax.GradientTransformation:
    """Minus the gradient over the curvature. After a short step, BFGS corrects the curvature along that step."""

    def start(parameters: Parameters) -> tuple[Array, Array]:
        position = ravel_pytree(parameters)[0]
        return position, jnp.zeros_like(position)

    def update(gradient: Any, earlier: Any, parameters: Any = None) -> tuple[Parameters, tuple[Array, Array]]:
        slope, unflatten = ravel_pytree(gradient)
        position = ravel_pytree(parameters)[0]
        moved, change = position - earlier[0], slope - earlier[1]
        trusted = (moved @ change > 0) & (jnp.abs(moved).max() < SHORT_STEP)
        scale = jnp.where(trusted, 1 / (moved @ change), 0)
        along = scale * (moved @ slope)
        parts = curvature(parameters)
        rest = ravel_pytree(by_part(parts, [part.solve for part in parts], unflatten(slope - along * change)))[0]
        return unflatten(-rest - (along - scale * (change @ rest)) * moved), (position, slope)

    return optax.GradientTransformation(start, update)


def plain_newton(energy: Energy) -> optax.GradientTransformation:
    """Newton's method on the energy's whole Hessian, for a few parameters that are each of the order of 1."""

    def update(gradient: Any, parameters: Any) -> Parameters:
        slope, unflatten = ravel_pytree(gradient)
        step = -positive(hessian(energy, parameters, tuple(parameters)), -1) @ slope
        return unflatten(step / jnp.maximum(jnp.abs(step).max() / MAX_STEP, 1))

    return optax.stateless(update)


def step_in_rates(site: str, part: Any = None) -> optax.GradientTransformationExtraArgs:
    """Let the rates take a step that was found for their logarithms, which are the `site`.

    What data leave undecided is a straight line in the rates. So a step d becomes log(1 + d), which is continued
    smoothly where that would near zero. If a prior ties the logarithms together, the function `part` gives the
    part of a step that is bent like this, and the rest stays straight.
    """

    def update(step: Any, state: Any, _: Any = None, *, grad: Parameters, **__: Any) -> tuple[Parameters, Any]:
        rates = step[site] if part is None else part(step[site])
        logs = jnp.where(rates > -0.8, jnp.log1p(rates), jnp.log(0.2) + jnp.tanh(5 * rates + 4))
        bent = step | {site: step[site] - rates + logs}
        straight = optax.tree.scale(1 / jnp.abs(ravel_pytree(step)[0]).max(), step)
        descends = optax.tree.vdot(bent, grad) <= 0
        return optax.tree.where(descends, bent, straight), state

    return optax.GradientTransformationExtraArgs(optax.init_empty_state, update)


def optimise(
    energy: Energy,
    start: Parameters,
    optimizer: optax.GradientTransformation | None = None,
    *,
    tolerance: Array = 1e-6,
    min_gain: Array = -jnp.inf,
    max_steps: int = 1000,
) -> Mode:
    """Descend until no element of the gradient exceeds `tolerance`, or a step would gain under `min_gain`.

    The optimizer is L-BFGS unless given. A step that raises the energy is shortened and tried again, in the same
    loop as the others: under `vmap`, a line search of its own would make every locus wait for the slowest.
    """
    transformation = optax.with_extra_args_support(optimizer or optax.lbfgs())

    def converged(best: _Search) -> Array:
        return (best.steepest <= tolerance) | (jnp.abs(best.gain) <= min_gain)

    def unfinished(carry: tuple[_Search, Array]) -> Array:
        best, steps = carry
        return ~converged(best) & ~jnp.isnan(best.gain) & (steps < max_steps)

    def advance(carry: tuple[_Search, Array]) -> tuple[_Search, Array]:
        best, steps = carry
        trial = optax.tree.add(best.parameters, best.step)
        value, gradient = jax.value_and_grad(energy)(trial)
        step, state = transformation.update(gradient, best.state, trial, value=value, grad=gradient, value_fn=energy)
        steepest = jnp.abs(ravel_pytree(gradient)[0]).max()
        better = _Search(trial, value, steepest, -optax.tree.vdot(gradient, step) / 2, step, state)
        shorter = best._replace(step=optax.tree.scale(BACKTRACK, best.step), gain=BACKTRACK * best.gain)
        return optax.tree.where(value <= best.energy + SLACK, better, shorter), steps + 1

    unknown = jnp.array(jnp.inf)
    first = _Search(start, unknown, unknown, unknown, optax.tree.zeros_like(start), transformation.init(start))
    best, steps = jax.lax.while_loop(unfinished, advance, (first, jnp.array(0)))
    return Mode(best.parameters, jnp.nan_to_num(best.gain) - best.energy, steps - 1, converged(best))
