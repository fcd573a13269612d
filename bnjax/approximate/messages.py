"""The kernel of loopy belief propagation, over the entries that are not zero, in logarithms.

The last axis of every array is the cases, so each gather and scatter moves whole rows.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bnjax.approximate.factor_graph import FactorGraph

_TOLERANCE = 1e-10
# Round a deterministic loop a message can shrink for ever. It stops past the range of a float.
_FLOOR = -750.0


class Messages(NamedTuple):
    """The messages from tables to variables, with each case's rounds and whether it has settled."""

    logs: Any
    rounds: Any
    is_settled: Any


@partial(jax.jit, static_argnames="fixed_rounds")
def pass_messages(
    graph: FactorGraph,
    weights: Array,
    state: Messages,
    damping: Array,
    limit: Array,
    fixed_rounds: int | None,
) -> tuple[Messages, Array, Array]:
    """Pass messages until they settle or have had ``limit`` rounds, or for ``fixed_rounds`` turns.

    Returns:
        The messages, the beliefs and Bethe's ln Z.
    """
    tables, edges, variables = graph.counts

    def gather(messages: Array) -> tuple[Array, Array, Array, Array]:
        columns, to_tables = _products(weights, messages, graph.slot_columns)
        to_tables = _normalised(to_tables, graph.slot_edges, edges)
        own = jnp.broadcast_to(graph.logs[:, None], (len(graph.logs), weights.shape[1]))
        entries, to_slots = _products(own, to_tables[graph.link_slots], graph.link_entries)
        return columns, to_tables, entries, to_slots

    def is_active(state: Messages) -> Array:
        return jnp.logical_and(state.rounds < limit, ~state.is_settled)

    def update(state: Messages) -> Messages:
        old = state.logs
        new = _log_sums(gather(old)[3], graph.link_slots, len(old))
        new = _normalised(new, graph.slot_edges, edges)
        is_zero = (new == -np.inf) | (old == -np.inf)
        change = jnp.where(is_zero, new != old, abs(jnp.maximum(new, _FLOOR) - old))
        new = jnp.where(is_zero, -np.inf, damping * old + (1 - damping) * jnp.maximum(new, _FLOOR))
        # A case that has settled stays as it is, so that its batch does not change its answer.
        after = Messages(new, state.rounds + 1, change.max(axis=0) < _TOLERANCE)
        return Messages._make(map(partial(jnp.where, is_active(state)), after, state))

    if fixed_rounds:
        state = lax.fori_loop(0, fixed_rounds, lambda _, before: update(before), state)
    else:
        state = lax.while_loop(lambda state: is_active(state).any(), update, state)
    columns, to_tables, entries, _ = gather(state.logs)
    totals = _log_sums(columns, graph.column_variables, variables)
    log_evidence = _total(totals) + _total(_log_sums(entries, graph.entry_tables, tables))
    log_evidence -= _total(_log_sums(state.logs + to_tables, graph.slot_edges, edges))
    return state, jnp.exp(columns - totals[graph.column_variables]), log_evidence


def _products(own: Array, factors: Array, owners: Array) -> tuple[Array, Array]:
    """Return each owner's product, and for each factor that of the others. Zeros stay exact."""

    def parts(logs: Array) -> Array:
        return jnp.stack([jnp.where(logs == -np.inf, 0, logs), logs == -np.inf], axis=1)

    def whole(parts: Array) -> Array:
        return jnp.where(parts[:, 1] > 0, -np.inf, parts[:, 0])

    totals = parts(own).at[owners].add(parts(factors))
    return whole(totals), whole(totals[owners] - parts(factors))


def _log_sums(logs: Array, owners: Array, count: int) -> Array:
    peaks = _peaks(logs, owners, count)
    return peaks + jnp.log(jax.ops.segment_sum(jnp.exp(logs - peaks[owners]), owners, count))


def _normalised(logs: Array, owners: Array, count: int) -> Array:
    return logs - _peaks(logs, owners, count)[owners]


def _peaks(logs: Array, owners: Array, count: int) -> Array:
    peaks = jax.ops.segment_max(logs, owners, count)
    return jnp.where(peaks > -np.inf, peaks, 0)


def _total(rows: Array) -> Array:
    """Add rows one by one. A reduction's order would depend on the number of cases."""
    return jax.ops.segment_sum(rows, jnp.zeros(len(rows), np.int32), 1)[0]
