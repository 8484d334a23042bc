"""Conditions that stay real branches under `vmap`."""

import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap


@custom_vmap
def every_lane(condition: Array) -> Array:
    """`condition`, and under `vmap` one answer for the whole batch.

    `lax.cond` on a batched condition runs both branches; on this it runs one.
    """
    return condition


@every_lane.def_vmap
def _every_lane_batched(size: int, batched: list[bool], condition: Array) -> tuple[Array, bool]:
    return every_lane(jnp.all(condition)), False
