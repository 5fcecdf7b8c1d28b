"""Scheduling of work over many points. These functions change the running time, not the result."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

MASKED_BATCH_COUNT = 16
COMPACTION_FACTOR = 3  # each stage is compiled separately, so a smaller factor costs compilation time
MAX_UNCOMPACTED_ROW_COUNT = 4096


def make_opaque_ones(like: Array) -> Array:
    """Returns ones of the shape and type of `like`, which XLA cannot constant-fold."""
    return (like == like).astype(like.dtype)


def materialize(values: Array) -> Array:
    """Returns `values`, and forces XLA to compute them once.

    XLA duplicates sums and gathers into every fusion that consumes them, but it never duplicates a division.
    """
    return values / make_opaque_ones(values)


def take_rows(values: Array, rows: Int[Array, "..."]) -> Array:
    """Returns `values[rows]`, without the checks for indices that are negative or out of range."""
    return jnp.asarray(values).at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)


def map_chunked(function: Callable[[Any], Any], rows: Any, chunk_size: int) -> Any:
    """Returns `function(rows)`, for a function that is independent across the leading axis of the pytree `rows`.

    A CPU processes `chunk_size` rows at a time, so that intermediate arrays stay in cache. An accelerator processes
    all rows at once.
    """
    count = len(jax.tree.leaves(rows)[0])
    if count <= chunk_size:
        return function(rows)

    def split_into_chunks(x: Array) -> Array:
        return jnp.pad(x, [(0, -count % chunk_size)] + [(0, 0)] * (x.ndim - 1)).reshape(-1, chunk_size, *x.shape[1:])

    def map_over_chunks(rows: Any) -> Any:
        output = jax.lax.map(function, jax.tree.map(split_into_chunks, rows))
        return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:count], output)

    return jax.lax.platform_dependent(rows, cpu=map_over_chunks, default=function)


def map_masked(mask: Bool[Array, " n"], function: Callable[[Any], Any], rows: Any, default_output: Any) -> Any:
    """Returns `function(rows)` where `mask` is true, and `default_output` elsewhere.

    The cost is proportional to the number of selected rows, rounded up to a multiple of `n / MASKED_BATCH_COUNT`.
    `function` must be independent across the leading axis of the pytree `rows`.
    """
    count, size = len(mask), -(-len(mask) // MASKED_BATCH_COUNT)
    batch_indices = jnp.nonzero(mask, size=MASKED_BATCH_COUNT * size, fill_value=count)[0].reshape(-1, size)

    def process_batch(k: Array, result: Any) -> Any:
        output = function(jax.tree.map(lambda x: x.at[batch_indices[k]].get(mode="clip"), rows))
        return jax.tree.map(lambda old, new: old.at[batch_indices[k]].set(new, mode="drop"), result, output)

    return jax.lax.fori_loop(0, -(-mask.sum() // size), process_batch, default_output)


def iterate_active_rows[T](
    update: Callable[[T], T], is_active: Callable[[T], Bool[Array, " n"]], rows: T, max_step_count: int
) -> T:
    """Applies `update` to each row until it is inactive, or has had `max_step_count` updates.

    A vmapped `while_loop` would run every row as long as the slowest. Here the active rows are gathered into smaller
    arrays as their number falls, so the cost follows the total number of updates. Not reverse-differentiable.

    Args:
        update: One iteration, independent across the leading axis of the pytree `rows`.
        is_active: Whether each row needs another iteration.
        rows: The initial state.
        max_step_count: The iteration limit.
    """

    def update_active(carry: tuple[T, Array]) -> tuple[T, Array]:
        rows, step = carry
        mask = is_active(rows)
        return jax.tree.map(lambda new, old: jax.vmap(jnp.where)(mask, new, old), update(rows), rows), step + 1

    def run_stage(rows: T, step: Array) -> T:
        count = len(jax.tree.leaves(rows)[0])
        next_count = count // COMPACTION_FACTOR if count > MAX_UNCOMPACTED_ROW_COUNT else 0
        rows, step = jax.lax.while_loop(
            lambda carry: (is_active(carry[0]).sum() > next_count) & (carry[1] < max_step_count),
            update_active,
            (rows, step),
        )
        if not next_count:
            return rows
        # Inactive rows pad the selection, and pass through unchanged.
        indices = jnp.argsort(~is_active(rows))[:next_count]
        subset = run_stage(jax.tree.map(lambda x: take_rows(x, indices), rows), step)
        return jax.tree.map(lambda x, new: x.at[indices].set(new, unique_indices=True), rows, subset)

    return run_stage(rows, jnp.zeros((), jnp.int32))
