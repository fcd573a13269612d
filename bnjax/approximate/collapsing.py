"""The steps of a Gibbs sweep, with the variables that cannot move alone summed out.

Once every variable of every deterministic or nearly deterministic table is summed out, those that
are left have only mild tables between them, so a chain can reach every state. The others are
drawn exactly, given those, at the end of each sweep.
"""

from collections import Counter
from itertools import count
from typing import NamedTuple

import numpy as np

from bnjax.approximate.buckets import exact_buckets, split_buckets
from bnjax.approximate.model import Model, Posterior
from bnjax.approximate.steps import Step, Table, eliminate

# Two variables coupled this strongly change places about once in thirty sweeps.
_TIGHT_TABLE = 3.5
_TIGHT_VARIABLE = 12.0
# A start need only be possible.
_START_SHARE = 32


class Sweep(NamedTuple):
    """The steps of a chain.

    Attributes:
        start: Draws a state that the evidence allows, or else gives it no weight.
        updates: Draws each variable that is left from its Markov blanket, colour by colour.
        rest: Draws the other variables, given those.
        entangled: The variables that should have been summed out, but did not fit.
    """

    start: list[Step]
    updates: list[Step]
    rest: list[Step]
    entangled: list[int]
    is_possible: bool


def sweep_of(model: Model, posterior: Posterior, is_thorough: bool) -> Sweep:
    """Return the sweep for one case. A thorough one sums out every variable that fits."""
    sizes, tied = model.structure.sizes, _tied_variables(posterior.tables)
    wanted = frozenset().union(*posterior.scopes) if is_thorough else tied
    buckets = exact_buckets(posterior.scopes, sizes, wanted, model.budget)
    collapsed, tables, log_constant = eliminate(posterior.tables, buckets)
    tables = [Table(axes, np.ascontiguousarray(values)) for axes, values in tables]
    # R-hat can see a mode only if some chain starts in it, so all allowed states count alike.
    flat = [Table((v,), np.zeros(sizes[v])) for v in sorted({v for t in tables for v in t.axes})]
    flat += [
        Table(axes, np.where(logs > -np.inf, 0, logs))
        for axes, logs in tables
        if logs.min() == -np.inf
    ]
    scopes = [frozenset(table.axes) for table in flat]
    start = eliminate(flat, split_buckets(scopes, sizes, model.budget // _START_SHARE))
    return Sweep(
        start.steps,
        _by_colour(tables),
        [*collapsed, *posterior.barren],
        sorted(tied - {bucket.variable for bucket in buckets}),
        posterior.log_constant + log_constant + start.log_constant > -np.inf,
    )


def _tied_variables(tables: list[Table]) -> set[int]:
    couplings = [(table.axes, _coupling(table)) for table in tables if len(table.axes) > 1]
    totals: Counter[int] = Counter()
    for axes, coupling in couplings:
        totals.update(dict.fromkeys(axes, coupling))
    return {
        variable
        for axes, coupling in couplings
        for variable in axes
        if coupling > _TIGHT_TABLE or totals[variable] > _TIGHT_VARIABLE
    }


def _coupling(table: Table) -> float:
    """Return the range of a table's logarithms, less what each variable explains alone."""
    logs = table.values
    if logs.min() == -np.inf:
        return np.inf
    for axis in range(logs.ndim):
        others = (*range(axis), *range(axis + 1, logs.ndim))
        logs = logs - logs.sum(axis=others, keepdims=True) * (logs.shape[axis] / logs.size)
    return float(logs.max() - logs.min())


def _by_colour(tables: list[Table]) -> list[Step]:
    """Colour the variables greedily, so that no two of one colour share a table."""
    blankets: dict[int, list[Table]] = {}
    for table in tables:
        for variable in table.axes:
            blankets.setdefault(variable, []).append(table)
    colours: dict[int, int] = {}
    for variable in sorted(blankets, key=lambda variable: -len(blankets[variable])):
        taken = {colours.get(other) for table in blankets[variable] for other in table.axes}
        colours[variable] = next(colour for colour in count() if colour not in taken)
    return [Step(v, tuple(blankets[v]), True) for v in sorted(colours, key=colours.__getitem__)]
