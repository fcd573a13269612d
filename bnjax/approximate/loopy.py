"""Loopy belief propagation, over the tables' entries that are not zero, in logarithms."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bnjax.approximate.factor_graph import FactorGraph
from bnjax.approximate.findings import Findings
from bnjax.approximate.request import Request
from bnjax.approximate.tally import Estimate, Floats, shares
from bnjax.model.approximation import Problem
from bnjax.model.questions import Task

DAMPING = 0.2
_TOLERANCE = 1e-10
_NEGLIGIBLE = 1e-4
# A message crosses one table a round, so a long network is allowed more rounds.
_ROUNDS, _ROUNDS_A_VARIABLE = 1000, 2
_LAUNCH_WORK = 1 << 22
# Round a deterministic loop a message can shrink for ever. It stops past the range of a float.
_FLOOR = -750.0


def loopy(request: Request) -> Estimate:
    """Answer one case."""
    if request.task is Task.JOINT:
        beliefs, log_evidence, rounds, problems = _joint(request)
    else:
        beliefs, log_evidence, rounds, problems = _propagate(request, request.findings)
        beliefs = beliefs[:, request.columns]
    return request.refused(Problem.NONE)._replace(
        probabilities=beliefs, log_evidence=log_evidence, samples=rounds, problems=problems
    )


def _joint(request: Request) -> tuple[Floats, Floats, Any, Any]:
    """Weigh the last target's beliefs by the evidence for each assignment of the others."""
    layout, case, (*others, last) = request.model.layout, request.findings, request.targets
    _, log_evidence, rounds, problems = _propagate(request, case)
    is_allowed, sizes = case.as_weights(layout)[0] > -np.inf, layout.sizes[others]
    count, quiet = int(sizes.prod()), request.aside(request.settings)
    rows, logs = np.zeros((count, layout.sizes[last])), np.full(count, -np.inf)
    is_unsettled = np.zeros(count, bool)
    for row, states in enumerate(np.ndindex(*sizes)):
        if is_allowed[layout.starts[others] + np.array(states, np.intp)].all():
            given = case._replace(states=case.states.copy())
            given.states[0, others] = states
            beliefs, log, _, (problem,) = _propagate(quiet, given)
            if problem != Problem.NO_WEIGHT:
                rows[row], logs[row] = beliefs[0, layout.variables == last], log[0]
                is_unsettled[row] = problem == Problem.NOT_CONVERGED
        request.report(row / count)
    if not (weights := shares(logs, logs.max())).any():
        return rows.reshape(1, -1), log_evidence, rounds, np.array([Problem.NO_WEIGHT])
    weights /= weights.sum()
    if weights[is_unsettled].sum() > _NEGLIGIBLE:
        problems = np.array([Problem.NOT_CONVERGED])
    return (rows * weights[:, None]).reshape(1, -1), log_evidence, rounds, problems


def _propagate(request: Request, findings: Findings) -> tuple[Floats, Floats, Any, Any]:
    model, settings = request.model, request.settings
    graph = model.factor_graph
    (weights,) = findings.as_weights(model.layout)
    damping = np.float64(DAMPING if settings.damping is None else settings.damping)
    most = _ROUNDS + _ROUNDS_A_VARIABLE * len(model.layout.sizes)
    step = max(_LAUNCH_WORK // len(graph.link_slots), 1)
    state: Any = (np.zeros(len(graph.slot_edges)), np.int64(0), np.False_)
    with jax.enable_x64(True), jax.disable_jit(False):
        for limit in range(step, most + step, step):
            state, beliefs, logs = _run(graph, weights, state, damping, min(limit, most))
            request.report(limit / most)
            if state[2]:
                break
    logs = np.asarray(logs) + findings.log_scales + model.structure.log_scale
    problems = np.array([Problem.NONE if state[2] else Problem.NOT_CONVERGED])
    problems[~(logs > -np.inf)] = Problem.NO_WEIGHT
    return np.asarray(beliefs)[None], logs, np.asarray(state[1])[None], problems


@jax.jit
def _run(
    graph: FactorGraph, weights: Array, state: Any, damping: Array, limit: Array
) -> tuple[Any, Array, Array]:
    """Pass one case's messages until they settle, and return its beliefs and Bethe's ln Z."""
    tables, edges, variables = graph.counts

    def gather(messages: Array) -> tuple[Array, Array, Array, Array]:
        columns, to_tables = _products(weights, messages, graph.slot_columns)
        to_tables = _normalised(to_tables, graph.slot_edges, edges)
        entries, to_slots = _products(graph.logs, to_tables[graph.link_slots], graph.link_entries)
        return columns, to_tables, entries, to_slots

    def update(state: Any) -> Any:
        old, rounds, _ = state
        new = _log_sums(gather(old)[3], graph.link_slots, len(old))
        new = _normalised(new, graph.slot_edges, edges)
        is_zero = (new == -np.inf) | (old == -np.inf)
        change = jnp.where(is_zero, new != old, abs(jnp.maximum(new, _FLOOR) - old))
        new = jnp.where(is_zero, -np.inf, damping * old + (1 - damping) * jnp.maximum(new, _FLOOR))
        return new, rounds + 1, change.max() < _TOLERANCE

    state = lax.while_loop(lambda state: (state[1] < limit) & ~state[2], update, state)
    columns, to_tables, entries, _ = gather(state[0])
    totals = _log_sums(columns, graph.column_variables, variables)
    log_evidence = totals.sum() + _log_sums(entries, graph.entry_tables, tables).sum()
    log_evidence -= _log_sums(state[0] + to_tables, graph.slot_edges, edges).sum()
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
    peaks = jax.ops.segment_max(logs, owners, count)
    peaks = jnp.where(peaks > -np.inf, peaks, 0)
    return peaks + jnp.log(jax.ops.segment_sum(jnp.exp(logs - peaks[owners]), owners, count))


def _normalised(logs: Array, owners: Array, count: int) -> Array:
    peaks = jax.ops.segment_max(logs, owners, count)
    return logs - jnp.where(peaks > -np.inf, peaks, 0)[owners]
