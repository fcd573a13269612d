"""The one JAX function that runs every sampler: an interpreter for `Script` tables.

Each step is a pure function of one chain's states. `run` maps it over the chains and over the
steps of a block, and is itself mapped over cases. Its compiled size does not depend on the network.
"""

import enum
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bnjax.approximate.script import Members, Script
from bnjax.approximate.streams import Stream

COLUMNS_A_GROUP = 16

_ZERO = np.uint32(0)


class Weighing(enum.IntEnum):
    """What becomes of a sample's weight."""

    KEEP = 0
    STRATIFY = 1  # As KEEP, with samples that are spread evenly, and so are not independent.
    ACCEPT = 2  # It is the chance of keeping the sample.
    IGNORE = 3  # All that counts is whether it is 0.


class Counts(NamedTuple):
    """How much a launch does.

    Attributes:
        rounds: How many samples each chain takes, though only ``samples`` in all are counted.
        thin: How many sweeps each sample takes.
        earlier: How many sweeps came before this launch.
        groups: How many groups of columns to tally.
    """

    blocks: Any
    chains: Any
    rounds: Any
    samples: Any
    thin: Any
    earlier: Any
    groups: Any
    weighing: Any


class Order(NamedTuple):
    """What a launch does, alike for every case.

    Attributes:
        schedule: The blocks of one sweep, each with its kind. Only the first ``blocks`` count.
        columns: The variable and the state of each column to tally.
        recorded: The variables whose draws are kept, if the kernel keeps any.
        counts: The numbers of `Counts`, as one array.
    """

    schedule: Any
    columns: Any
    recorded: Any
    counts: Any


class Case(NamedTuple):
    """One case: its findings, its random key, and its chains' states (variables, chains)."""

    observed: Any
    logs: Any
    key: Any
    states: Any


class Sums(NamedTuple):
    """Sums over each chain's samples, of weights that are divided by its largest, e^``peak``."""

    columns: Any
    weights: Any
    squares: Any
    peak: Any


class _Block(NamedTuple):
    first_table: Array
    end_table: Array
    most_states: Array
    number: Array


def run(script: Script, order: Order, case: Case, *, kept: int) -> tuple[Array, Sums, Any]:
    """Advance a case's chains.

    Returns:
        Their states; their sums; and, if ``kept`` is not 0, room for so many draws of each:
        the recorded states (kept, variables, chains) and the log weights (kept, chains).
    """
    counts, (rows, lanes) = Counts(*order.counts), case.states.shape
    chain, weighing = jnp.arange(lanes, dtype=np.uint64), counts.weighing

    def streams(sweep: Array) -> Stream:
        return Stream.of(case.key, chain, sweep, weighing == Weighing.STRATIFY)

    def sweep(first: Array, turn: Array, before: tuple[Array, Array]) -> tuple[Array, Array]:
        step = partial(_take_block, script, order, case, streams(first + turn))
        return _loop(0, counts.blocks, step, (before[0], jnp.zeros(lanes)))

    def sample(number: Array, machine: tuple[Array, Sums, Any]) -> tuple[Array, Sums, Any]:
        states, sums, draws = machine
        first = counts.earlier + number * counts.thin
        states, logs = _loop(0, counts.thin, partial(sweep, first), (states, jnp.zeros(lanes)))
        is_accepted = streams(first).fraction(rows) < jnp.exp(logs.astype(np.float32))
        is_kept = jnp.where(weighing == Weighing.ACCEPT, is_accepted, logs > -np.inf)
        is_kept &= (chain < counts.chains) & (number * counts.chains + chain < counts.samples)
        logs = jnp.where(is_kept, jnp.where(weighing <= Weighing.STRATIFY, logs, 0), -np.inf)
        sums = _tally(order.columns, counts.groups, sums, states, logs)
        if kept:
            update = partial(lax.dynamic_update_index_in_dim, index=number, axis=0)
            draws = jax.tree.map(update, draws, (_at(states, order.recorded), logs))
        return states, sums, draws

    zeros = jnp.zeros(lanes, np.float32)
    tallies = jnp.zeros((order.columns.shape[1], lanes), np.float32)
    draws = jnp.zeros((kept, len(order.recorded), lanes), np.uint32), jnp.zeros((kept, lanes))
    start = (
        case.states,
        Sums(tallies, zeros, zeros, jnp.full(lanes, -np.inf)),
        draws if kept else (),
    )
    return _loop(0, counts.rounds, sample, start)


def _take_block(
    script: Script,
    order: Order,
    case: Case,
    streams: Stream,
    turn: Array,
    machine: tuple[Array, Array],
) -> tuple[Array, Array]:
    states, logs = machine
    number, kind = _row(order.schedule, turn)
    block = _Block(*_row(script.blocks, number), number)  # type: ignore[call-arg]

    def over_steps_and_chains(step: Any) -> Any:
        over_chains = jax.vmap(partial(step, script, case, block), (None, 1, 0))
        return lambda: jax.vmap(over_chains, (0, None, None))(script.members, states, streams)

    kinds = [over_steps_and_chains(step) for step in (_draw, _weigh, _multiply)]
    drawn, gains = lax.switch(kind.astype(np.int32), kinds)
    for place in range(len(drawn)):
        variable = _row(script.members.steps[place], number)[0]
        states = lax.dynamic_update_index_in_dim(states, drawn[place], variable, 0)
        logs += gains[place]
    return states, logs


def _draw(
    script: Script, case: Case, block: _Block, member: Members, states: Array, stream: Stream
) -> tuple[Array, Array]:
    """Draw from a row of thresholds."""
    start, stride = _locate(script, member, block.first_table, states)
    return _search(script, block, member, stream, start, stride), jnp.float64(0)


def _weigh(
    script: Script, case: Case, block: _Block, member: Members, states: Array, stream: Stream
) -> tuple[Array, Array]:
    """Take the observed state, or else draw one, and weigh it by the findings."""
    variable, _, column = _row(member.steps, block.number)
    start, stride = _locate(script, member, block.first_table, states)
    found = _at(case.observed, variable)
    drawn = _search(script, block, member, stream, start, stride)
    state = jnp.where(found < 0, drawn, found.astype(np.uint32))
    likelihood = jnp.where(found < 0, 0, _at(script.logs, start + stride * state))
    return state, likelihood + _at(case.logs, column + state)


def _multiply(
    script: Script, case: Case, block: _Block, member: Members, states: Array, stream: Stream
) -> tuple[Array, Array]:
    """Draw from a product of tables. Each state in turn replaces the choice by its share so far."""
    variable, size, _ = _row(member.steps, block.number)

    def consider(state: Array, so_far: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        def add(table: Array, score: Array) -> Array:
            start, stride = _locate(script, member, table, states)
            return score + _at(script.logs, start + stride * jnp.minimum(state, size - 1))

        chosen, peak, total = so_far
        first = jnp.where(state < size, 0, -np.inf)
        score = _loop(block.first_table, block.end_table, add, first)
        peak, old, new = _rescale(peak, score)
        total = total * old + new
        is_chosen = stream.fraction(variable, state) * total < new
        return jnp.where(is_chosen, state, chosen), peak, total

    start = _ZERO, jnp.float64(-np.inf), jnp.float32(0)
    chosen, peak, total = _loop(0, block.most_states, consider, start)
    return chosen, peak + jnp.log(total)


def _locate(script: Script, member: Members, table: Array, states: Array) -> tuple[Array, Array]:
    """Return where a table's row for the other variables' states starts, and its stride."""

    def add(term: Array, start: Array) -> Array:
        variable, stride = _row(member.terms, term)
        return start + stride * _at(states, variable)

    start, stride = _row(member.tables, table)
    return _loop(*_row(script.spans, table), add, start), stride  # type: ignore[call-arg]


def _search(
    script: Script, block: _Block, member: Members, stream: Stream, start: Array, stride: Array
) -> Array:
    """Return how many of a row's thresholds a random number reaches, a bit at a time."""
    variable, size, _ = _row(member.steps, block.number)
    chance, depth = stream.chance(variable), 32 - lax.clz(block.most_states - 1)

    def halve(turn: Array, state: Array) -> Array:
        higher = state + (np.uint32(1) << depth - 1 - turn)
        threshold = _at(script.thresholds, start + stride * (jnp.minimum(higher, size) - 1))
        return jnp.where((chance >= threshold) & (higher < size), higher, state)

    return _loop(0, depth, halve, _ZERO)


def _tally(columns: Array, groups: Array, sums: Sums, states: Array, logs: Array) -> Sums:
    """Add a sample of every chain. Under vmap, XLA would store the sums transposed."""
    peak, old, new = _rescale(sums.peak, logs)

    # As one expression over all columns, the weights would be worked out again for each.
    def add(group: Array, tallies: Array) -> Array:
        first = group * COLUMNS_A_GROUP
        part = partial(lax.dynamic_slice_in_dim, start_index=first, slice_size=COLUMNS_A_GROUP)
        variables, own = part(columns, axis=1)
        hits = jnp.where(_at(states, variables) == own[:, None], new, 0)
        return lax.dynamic_update_slice_in_dim(tallies, part(tallies) * old + hits, first, 0)

    tallies = _loop(0, groups, add, sums.columns)
    return Sums(tallies, sums.weights * old + new, sums.squares * old**2 + new**2, peak)


def _rescale(peak: Array, log: Array) -> tuple[Array, Array, Array]:
    """Return the larger of two logarithms, and each number as a share of the larger."""
    is_higher = log > peak
    lesser = jnp.where(log > -np.inf, jnp.exp(-jnp.abs(log - peak).astype(np.float32)), 0)
    return jnp.maximum(peak, log), jnp.where(is_higher, lesser, 1), jnp.where(is_higher, 1, lesser)


def _loop(first: Any, end: Array, body: Any, start: Any) -> Any:
    return lax.fori_loop(jnp.asarray(first, end.dtype), end, body, start)


def _row(array: Array, index: Array) -> Array:
    return lax.dynamic_index_in_dim(array, index, keepdims=False)


def _at(array: Array, index: Array) -> Array:
    return array.at[index].get(mode="promise_in_bounds")
