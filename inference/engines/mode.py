"""The posterior mode of any NumPyro model, by an optax transformation of the model's own gradient."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from inference.engines.density import Curvature, Model, Parameters, energy, make_metric, solve
from models.arrays import Array

SHORT_STEP = 0.3  # in logs; over a longer one, the curvature itself changes


class Mode(NamedTuple):
    parameters: Parameters
    log_density: Array
    steps: Array
    converged: Array


def _whole(step: Parameters, _: Any) -> Parameters:
    return step


def _newton_direction(curvature: Curvature, data: Any) -> optax.GradientTransformation:
    """Minus the gradient over the curvature. After a short step, BFGS corrects the curvature along that step."""

    def start(parameters: Parameters) -> tuple[Array, Array]:
        position = ravel_pytree(parameters)[0]
        return position, jnp.zeros_like(position)

    def update(gradient: Any, earlier: Any, parameters: Any = None) -> tuple[Parameters, tuple[Array, Array]]:
        slope, unflatten = ravel_pytree(gradient)
        position = ravel_pytree(parameters)[0]
        metric = make_metric(*curvature(parameters, data))
        moved, change = position - earlier[0], slope - earlier[1]
        trusted = (moved @ change > 0) & (jnp.abs(moved).max() < SHORT_STEP)
        scale = jnp.where(trusted, 1 / (moved @ change), 0)
        along = scale * (moved @ slope)
        rest = solve(metric, (slope - along * change).astype(metric.blocks.dtype)).astype(slope.dtype)
        return unflatten(-rest - (along - scale * (change @ rest)) * moved), (position, slope)

    return optax.GradientTransformation(start, update)


def newton(
    curvature: Curvature, data: Any, in_rates: Callable[[Parameters, Any], Parameters] = _whole
) -> optax.GradientTransformationExtraArgs:
    """Newton's method for logarithms of rates, with backtracking.

    The rates themselves take the step, because what the data leave undecided is a straight line in them:
    a step d becomes log(1 + d), which is continued smoothly where that would near zero. If a prior ties the
    logarithms together, `in_rates` gives the part of a step that is bent like this, and the rest stays straight.
    """

    def bend(step: Any, state: Any, _: Any = None, *, grad: Parameters, **others: Any) -> tuple[Parameters, Any]:
        straight, unflatten = ravel_pytree(step)
        part = ravel_pytree(in_rates(step, data))[0]
        bent = straight - part + jnp.where(part > -0.8, jnp.log1p(part), jnp.log(0.2) + jnp.tanh(5 * part + 4))
        climbs = bent @ ravel_pytree(grad)[0] < 0
        return unflatten(jnp.where(climbs, bent, straight / jnp.abs(straight).max())), state

    return optax.chain(
        _newton_direction(curvature, data),
        optax.GradientTransformationExtraArgs(optax.init_empty_state, bend),
        optax.scale_by_backtracking_linesearch(12, decrease_factor=0.4, increase_factor=10, atol=1e-7),
    )


def find_mode(
    model: Model,
    start: Parameters,
    data: Any,
    optimizer: optax.GradientTransformation | None = None,
    tolerance: float = 1e-6,
    max_steps: int = 1000,
) -> Mode:
    """Climb until no element of the gradient exceeds `tolerance`. The optimizer is L-BFGS unless given."""
    objective = energy(model, data)
    evaluate = jax.value_and_grad(objective)
    transformation = optax.with_extra_args_support(optimizer or optax.lbfgs())

    def steepest(gradient: Parameters) -> Array:
        return jnp.abs(ravel_pytree(gradient)[0]).max()

    def unfinished(carry: Any) -> Array:
        *_, gradient, steps = carry
        return (steepest(gradient) > tolerance) & (steps < max_steps)

    def climb(carry: Any) -> Any:
        parameters, state, value, gradient, steps = carry
        update, state = transformation.update(
            gradient, state, parameters, value=value, grad=gradient, value_fn=objective
        )
        parameters = optax.apply_updates(parameters, update)
        return parameters, state, *evaluate(parameters), steps + 1

    first = (start, transformation.init(start), *evaluate(start), 0)
    parameters, _, value, gradient, steps = jax.lax.while_loop(unfinished, climb, first)
    return Mode(parameters, -value, steps, steepest(gradient) <= tolerance)
