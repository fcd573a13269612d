"""Tracing an assignment back through a circuit whose forward pass is in the workspace.

From the root, a walk takes one term of each sum that it meets, and goes on to both of that term's
factors. The inputs that it reaches are the assignment. Taking the largest term gives the most
probable one, and taking terms in proportion to their values gives an exact sample.
"""

from collections.abc import Callable
from typing import TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bnjax.executor.circuit import MAX_TERMS
from bnjax.executor.program import FIRST_INPUT_ROW, Tables, Trace
from bnjax.executor.rows import as_one_function
from bnjax.executor.semirings import Number, Semiring

_T = TypeVar("_T")
_Walk = tuple[jax.Array, jax.Array, jax.Array, jax.Array, _T]


def trace_back(
    workspace: Number,
    tables: Tables,
    semiring: Semiring,
    states: jax.Array,
    seeds: jax.Array | None,
    draws: int,
) -> jax.Array:
    """Return state indices (draws * variables, lanes), or the best ones if there are no seeds."""
    assert isinstance(tables.outputs, Trace)
    turns, repeats = len(tables.outputs.queue), max(draws, 1)

    def walk(number: jax.Array) -> jax.Array:
        lane, draw = number // repeats, number % repeats
        chances = None if seeds is None else _chances(seeds[lane], draw, turns)

        def choose(turn: jax.Array, left: Number, right: Number, _: None) -> tuple[jax.Array, None]:
            chance = None if chances is None else chances[turn]
            return choose_term(semiring.shares(left, right), chance), None

        return walk_back(workspace, tables, states, lane, choose, None)[0]

    return jnp.reshape(over_walks(walk, len(states) * repeats, tables), (len(states), -1)).T


def over_walks(walk: Callable[[jax.Array], _T], count: int, tables: Tables) -> _T:
    """Apply a function to each number below ``count``: in turn on a CPU, at once on a GPU."""
    if tables.code.shape[1] > 1:
        return jax.vmap(walk)(jnp.arange(count, dtype=np.uint32))
    return as_one_function(lambda: cast(_T, lax.map(walk, jnp.arange(count, dtype=np.uint32))))


def walk_back(
    workspace: Number,
    tables: Tables,
    states: jax.Array,
    lane: jax.Array,
    choose: Callable[[jax.Array, Number, Number, _T], tuple[jax.Array, _T]],
    notes: _T,
) -> tuple[jax.Array, _T]:
    """Return the assignment that one walk reaches, and the notes that it kept.

    Args:
        choose: Given the turn's number, the factors of each term and the notes so far, returns
            the term to take and the new notes.
    """
    assert isinstance(tables.outputs, Trace)
    trace = tables.outputs

    def turn(head: jax.Array, walk: _Walk[_T]) -> _Walk[_T]:
        assignment, queue, tail, reached, notes = walk
        for row in reached:
            assignment = _assign(assignment, row, tables)
            is_traced = row >= trace.first_row
            entry = jnp.where(is_traced, row - trace.first_row + 1, 0)
            queue = lax.dynamic_update_index_in_dim(queue, entry, tail, 0)
            tail += is_traced.astype(np.uint32)
        factors = trace.factors[queue[head]]
        values = [part.at[factors, lane].get(mode="promise_in_bounds") for part in workspace]
        left, right = zip(*values, strict=True)
        term, notes = choose(head, left, right, notes)
        return assignment, queue, tail, factors[:, term], notes

    # As in the interpreter, a GPU needs a bound that is known beforehand.
    turns = trace.turns + 1 if tables.code.shape[1] == 1 else np.uint32(len(trace.queue) - 1)
    # The last place takes the writes of the rows that are not inputs.
    assignment = jnp.concatenate([jnp.maximum(states[lane], 0), states[0, :1]])
    start = assignment, trace.queue, jnp.uint32(0), jnp.stack([tables.root, jnp.uint32(0)]), notes
    assignment, *_, notes = lax.fori_loop(np.uint32(0), turns, turn, start)
    return assignment[:-1], notes


def _assign(assignment: jax.Array, row: jax.Array, tables: Tables) -> jax.Array:
    """Record the state that a row is the input of, if it is one."""
    inputs = len(tables.input_variables)
    port = jnp.minimum(row - FIRST_INPUT_ROW, inputs)  # Lower rows wrap round to large numbers.
    variable = jnp.where(port < inputs, tables.input_variables[port], len(assignment) - 1)
    state = tables.input_states[port].astype(assignment.dtype)
    return lax.dynamic_update_index_in_dim(assignment, state, variable, 0)


def choose_term(shares: jax.Array, chance: jax.Array | None) -> jax.Array:
    """Return the first largest term, or the one that a chance in [0, 1) falls on."""
    term, best = jnp.uint32(0), shares[0]
    if chance is None:
        for index in range(1, MAX_TERMS):
            is_better = shares[index] > best
            term, best = (
                jnp.where(is_better, index, term),
                jnp.where(is_better, shares[index], best),
            )
        return term
    goal, passed = chance * sum(shares[1:], start=shares[0]), shares[0]
    for index in range(1, MAX_TERMS):
        # Whatever the rounding, a term of zero is never taken in place of another.
        term = jnp.where((passed <= goal) & (shares[index] > 0), index, term)
        passed += shares[index]
    return term


def _chances(words: jax.Array, draw: jax.Array, count: int) -> jax.Array:
    """Return the uniform numbers of a draw. The words are the seed, the case and its first draw."""
    key = jax.random.wrap_key_data(words[:2], impl="threefry2x32")
    key = jax.random.fold_in(jax.random.fold_in(key, words[2]), words[3] + draw)
    return jax.random.uniform(key, (count,), np.float64)
