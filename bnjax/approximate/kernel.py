"""The one JAX function that runs every sampler: an interpreter for `Script` tables.

Each step is a pure function of one chain's states. `run` maps it over the steps of a block and
over *lanes*, each of which is one chain of one case. Its compiled size does not depend on the
network.
"""

import enum
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bnjax.approximate.script import Kind, Members, Numbers, Script
from bnjax.approximate.streams import Stream

COLUMNS_A_GROUP = 16
# In `Job.observed`, a variable with a set finding or a likelihood, and one with no finding.
WEIGHTED, UNINFORMED = -1, -2

_ZERO = np.uint32(0)
_NO_VARIABLE = 1 << 31
# A GPU runs an unrolled loop as one kernel, but takes long to compile a large one.
_MAX_UNROLLED = 128


class Weighing(enum.IntEnum):
    """What becomes of a sample's weight."""

    KEEP = 0
    STRATIFY = 1  # As KEEP, with samples that are spread evenly, and so are not independent.
    ACCEPT = 2  # It is the chance of keeping the sample.
    IGNORE = 3  # All that counts is whether it is 0.


class Counts(NamedTuple):
    """How much a launch does.

    Attributes:
        chains: How many chains each case has.
        rounds: How many samples each chain takes, though only ``samples`` a case are counted.
        thin: How many sweeps each sample takes.
        earlier: How many sweeps came before this launch.
        groups: How many groups of columns to tally.
    """

    jobs: Any
    blocks: Any
    chains: Any
    rounds: Any
    samples: Any
    thin: Any
    earlier: Any
    groups: Any
    weighing: Any


class Bounds(NamedTuple):
    """The most turns of each loop, and the kinds of block, if they are fixed when compiling.

    Attributes:
        tables: Of a step that multiplies.
        terms: Of a table.
        states: Of a variable.
    """

    blocks: int | None = None
    rounds: int | None = None
    thin: int | None = None
    tables: int | None = None
    terms: int | None = None
    states: int | None = None
    kinds: tuple[Kind, ...] = tuple(Kind)

    @property
    def are_fixed(self) -> bool:
        """Whether no loop or branch depends on a value at run time."""
        return self.blocks is not None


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


class Job(NamedTuple):
    """Lanes that run side by side, and the findings that `Kind.WEIGH` reads for them all.

    Attributes:
        keys: For each lane, the random key of its case.
        chains: For each lane, which of its case's chains it is.
        offsets: For each lane, where its case starts in the flattened `Numbers`.
        states: (variables, lanes), or None for chains that start from the findings.
    """

    observed: Any
    logs: Any
    keys: Any
    chains: Any
    offsets: Any
    states: Any


class Sums(NamedTuple):
    """Sums over each lane's samples, of weights that are divided by its largest, e^``peak``."""

    columns: Any
    weights: Any
    squares: Any
    peak: Any


class _Block(NamedTuple):
    """A block of a script, with all else that its steps read."""

    first_table: Array
    end_table: Array
    most_states: Array
    number: Array
    spans: Array
    numbers: Numbers
    job: Job
    bounds: Bounds


class _Chain(NamedTuple):
    states: Array
    stream: Stream
    offsets: Numbers


def run(
    script: Script, numbers: Numbers, order: Order, job: Job, *, bounds: Bounds, kept: int
) -> tuple[Array, Sums, Any]:
    """Advance a job's chains.

    Returns:
        Their states; their sums; and, if ``kept`` is not 0, room for so many draws of each:
        the recorded states (kept, variables, lanes) and the log weights (kept, lanes).
    """
    counts, chain, lanes = Counts(*order.counts), job.chains, len(job.chains)
    weighing = counts.weighing

    def streams(sweep: Array) -> Stream:
        return Stream.of(job.keys, chain, sweep, weighing == Weighing.STRATIFY)

    def sweep(first: Array, turn: Array, before: tuple[Array, Array]) -> tuple[Array, Array]:
        step = partial(_take_block, script, numbers, order, job, bounds, streams(first + turn))
        return _repeat(counts.blocks, bounds.blocks, step, (before[0], jnp.zeros(lanes)))

    def sample(number: Array, machine: tuple[Array, Sums, Any]) -> tuple[Array, Sums, Any]:
        before, sums, draws = machine
        first = counts.earlier + number * counts.thin
        start = before, jnp.zeros(lanes)
        states, logs = _repeat(counts.thin, bounds.thin, partial(sweep, first), start)
        if bounds.are_fixed and job.states is not None:
            states = jnp.where(number < counts.rounds, states, before)
        is_accepted = streams(first).fraction(_NO_VARIABLE) < jnp.exp(logs.astype(np.float32))
        is_kept = jnp.where(weighing == Weighing.ACCEPT, is_accepted, logs > -np.inf)
        is_kept &= number * counts.chains + chain < counts.samples
        logs = jnp.where(is_kept, jnp.where(weighing <= Weighing.STRATIFY, logs, 0), -np.inf)
        sums = _tally(
            order.columns, None if bounds.are_fixed else counts.groups, sums, states, logs
        )
        if kept:
            update = partial(lax.dynamic_update_index_in_dim, index=number, axis=0)
            draws = jax.tree.map(update, draws, (_at(states, order.recorded), logs))
        return states, sums, draws

    states = job.states
    if states is None:
        known = jnp.maximum(job.observed, 0).astype(state_dtype(bounds.states))
        states = jnp.broadcast_to(known[:, None], (len(known), lanes))
    zeros = jnp.zeros(lanes, np.float32)
    tallies = jnp.zeros((order.columns.shape[1], lanes), np.float32)
    draws = jnp.zeros((kept, len(order.recorded), lanes), states.dtype), jnp.zeros((kept, lanes))
    start = states, Sums(tallies, zeros, zeros, jnp.full(lanes, -np.inf)), draws if kept else ()
    return _repeat(counts.rounds, bounds.rounds, sample, start)


def state_dtype(most_states: int | None) -> type[np.unsignedinteger]:
    """Return the type of a chain's states. A GPU is bound by their bytes, and a CPU is not."""
    return np.uint8 if most_states and most_states <= 256 else np.uint32


def _take_block(
    script: Script,
    numbers: Numbers,
    order: Order,
    job: Job,
    bounds: Bounds,
    streams: Stream,
    turn: Array,
    machine: tuple[Array, Array],
) -> tuple[Array, Array]:
    states, logs = machine
    number, kind = _row(order.schedule, turn)
    first, end, most_states = _row(script.blocks, number)
    block = _Block(first, end, most_states, number, script.spans, numbers, job, bounds)
    variables = [_row(steps, number)[0] for steps in script.members.steps]

    def over_steps_and_lanes(step: Any) -> Callable[[], tuple[Array, Array]]:
        over_lanes = jax.vmap(partial(step, block), (None, _Chain(1, 0, 0)))  # type: ignore[arg-type]
        chains = _Chain(states, streams, job.offsets)
        return lambda: jax.vmap(over_lanes, (0, None))(script.members, chains)

    kinds = [over_steps_and_lanes(step) for step in (_draw, _weigh, _multiply)]
    if bounds.are_fixed:
        drawn, gains = kinds[bounds.kinds[0]]()
        for other in bounds.kinds[1:]:
            drawn, gains = jax.tree.map(
                partial(jnp.where, kind == other), kinds[other](), (drawn, gains)
            )
        # Only the spare variable comes twice, and its state is always 0.
        rows = states.at[_row(script.members.steps.swapaxes(0, 1), number)[:, 0]]
        states = rows.set(drawn.astype(states.dtype), mode="promise_in_bounds", unique_indices=True)
        return states, logs if bounds.kinds == (Kind.DRAW,) else logs + gains.sum(axis=0)
    # Drawing is quicker than weighing, and gives the same where the case has no finding.
    is_plain = kind == Kind.WEIGH
    for variable in variables:
        is_plain &= _row(job.observed, variable) == UNINFORMED
    drawn, gains = lax.switch(jnp.where(is_plain, Kind.DRAW, kind).astype(np.int32), kinds)
    for place, variable in enumerate(variables):
        states = lax.dynamic_update_index_in_dim(states, drawn[place], variable, 0)
        logs += gains[place]
    return states, logs


def _draw(block: _Block, member: Members, chain: _Chain) -> tuple[Array, Array]:
    """Draw from a row of thresholds."""
    start, stride = _locate(block, member, block.first_table, chain.states)
    return _search(block, member, chain, start, stride), jnp.float64(0)


def _weigh(block: _Block, member: Members, chain: _Chain) -> tuple[Array, Array]:
    """Take the observed state, or else draw one, and weigh it by the findings."""
    variable, _, column = _row(member.steps, block.number)
    start, stride = _locate(block, member, block.first_table, chain.states)
    found = _at(block.job.observed, variable)
    drawn = _search(block, member, chain, start, stride)
    state = jnp.where(found < 0, drawn, found.astype(np.uint32))
    likelihood = jnp.where(found < 0, 0, _at(block.numbers.logs, start + stride * state))
    return state, likelihood + _at(block.job.logs, column + state)


def _multiply(block: _Block, member: Members, chain: _Chain) -> tuple[Array, Array]:
    """Draw from a product of tables. Each state in turn replaces the choice by its share so far."""
    (variable, size, _), bounds = _row(member.steps, block.number), block.bounds
    table_work = 1 + (bounds.terms or 0)

    def consider(state: Array, so_far: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        def add(table: Array, score: Array) -> Array:
            start, stride = _locate(block, member, table, chain.states)
            start += chain.offsets.logs
            return score + _at(block.numbers.logs, start + stride * jnp.minimum(state, size - 1))

        chosen, peak, total = so_far
        first = jnp.where(state < size, jnp.float64(0), -np.inf)
        score = _loop(block.first_table, block.end_table, bounds.tables, add, first, table_work)
        peak, old, new = _rescale(peak, score)
        total = total * old + new
        is_chosen = chain.stream.fraction(variable, state) * total < new
        return jnp.where(is_chosen, state, chosen), peak, total

    start = _ZERO, jnp.float64(-np.inf), jnp.float32(0)
    # Unrolled, the states share the work of finding each table's row.
    work = (bounds.tables or 0) * 2
    chosen, peak, total = _loop(0, block.most_states, bounds.states, consider, start, work)
    return chosen, peak + jnp.log(total)


def _locate(block: _Block, member: Members, table: Array, states: Array) -> tuple[Array, Array]:
    """Return where a table's row for the other variables' states starts, and its stride."""

    def add(term: Array, start: Array) -> Array:
        variable, stride = _row(member.terms, term)
        return start + stride * _at(states, variable)

    (start, stride), (first, end) = _row(member.tables, table), _row(block.spans, table)
    if block.bounds.are_fixed:
        return _loop(first, end, block.bounds.terms, add, start), stride

    def add_four(group: Array, start: Array) -> Array:
        return reduce(lambda so_far, k: add(first + 4 * group + k, so_far), range(4), start)

    # A CPU stores every lane's sum after each turn, so long rows of terms go four at a time.
    groups = (end - first) // 4
    start = _loop(0, groups, None, add_four, start)
    return _loop(first + 4 * groups, end, None, add, start), stride


def _search(block: _Block, member: Members, chain: _Chain, start: Array, stride: Array) -> Array:
    """Return how many of a row's thresholds a random number reaches, a bit at a time."""
    (variable, size, _), most = _row(member.steps, block.number), block.bounds.states
    chance, depth = chain.stream.chance(variable), 32 - lax.clz(block.most_states - 1)
    start += chain.offsets.thresholds

    def halve(turn: Array, state: Array) -> Array:
        higher = state + (np.uint32(1) << depth - 1 - turn)
        threshold = _at(block.numbers.thresholds, start + stride * (jnp.minimum(higher, size) - 1))
        return jnp.where((chance >= threshold) & (higher < size), higher, state)

    return _loop(0, depth, most and (most - 1).bit_length(), halve, _ZERO)


def _tally(columns: Array, groups: Array | None, sums: Sums, states: Array, logs: Array) -> Sums:
    """Add a sample of every lane. Under vmap, XLA would store the sums transposed."""
    peak, old, new = _rescale(sums.peak, logs)

    def added(columns: Array, tallies: Array) -> Array:
        return tallies * old + jnp.where(_at(states, columns[0]) == columns[1][:, None], new, 0)

    # As one expression over all columns, a CPU would work the weights out again for each.
    def add_group(group: Array, tallies: Array) -> Array:
        first = group * COLUMNS_A_GROUP
        part = partial(lax.dynamic_slice_in_dim, start_index=first, slice_size=COLUMNS_A_GROUP)
        sums = added(part(columns, axis=1), part(tallies))
        return lax.dynamic_update_slice_in_dim(tallies, sums, first, 0)

    if groups is None:
        tallies = added(columns, sums.columns)
    else:
        tallies = _repeat(groups, None, add_group, sums.columns)
    return Sums(tallies, sums.weights * old + new, sums.squares * old**2 + new**2, peak)


def _rescale(peak: Array, log: Array) -> tuple[Array, Array, Array]:
    """Return the larger of two logarithms, and each number as a share of the larger."""
    is_higher = log > peak
    lesser = jnp.where(log > -np.inf, jnp.exp(-jnp.abs(log - peak).astype(np.float32)), 0)
    return jnp.maximum(peak, log), jnp.where(is_higher, lesser, 1), jnp.where(is_higher, 1, lesser)


def _repeat(count: Array, bound: int | None, body: Any, start: Any) -> Any:
    """Run a loop ``count`` times or, if there is a bound, that often. Spare turns must be idle."""
    zero = jnp.zeros((), count.dtype)
    if bound == 1:
        return body(zero, start)
    return lax.fori_loop(zero, count if bound is None else count.dtype.type(bound), body, start)


def _loop(first: Any, end: Array, bound: int | None, body: Any, start: Any, work: int = 1) -> Any:
    """Run a loop over a range. If there is a bound, run that many turns and drop the spare ones."""
    first = jnp.asarray(first, end.dtype)
    if bound is None:
        return lax.fori_loop(first, end, body, start)

    def turn(number: Any, before: Any) -> Any:
        after = body(first + number, before)
        return jax.tree.map(partial(jnp.where, first + number < end), after, before)

    if bound * work > _MAX_UNROLLED:
        return _repeat(end, bound, turn, start)
    for number in range(bound):
        start = turn(number, start)
    return start


def _row(array: Array, index: Array) -> Array:
    return lax.dynamic_index_in_dim(array, index, keepdims=False)


def _at(array: Array, index: Array) -> Array:
    """Gather. XLA clamps an index that is out of range, as those of unused reads can be."""
    return array.at[index].get(mode="promise_in_bounds")
