"""The steps of a Gibbs sweep, with the variables that cannot move alone summed out.

Once every variable of every deterministic or nearly deterministic table is summed out, those that
are left have only mild tables between them, so a chain can reach every state. The others are
drawn exactly, given those, at the end of each sweep.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from bnjax.approximate.buckets import exact_buckets, grouped, split_buckets
from bnjax.approximate.model import Model, Posterior
from bnjax.approximate.steps import (
    LOGARITHMS,
    Arithmetic,
    Elimination,
    Step,
    Table,
    Values,
    conditional_step,
    eliminate,
    product,
)

# Two variables coupled this strongly change places about once in thirty sweeps.
_TIGHT_TABLE = 3.5
_TIGHT_VARIABLE = 12.0
# A start need only be possible.
_START_SHARE = 32
# The tables of a Markov blanket are multiplied beforehand, into tables of up to this size.
_MERGED_ENTRIES = 512


class Collapsed(NamedTuple):
    """One case's posterior with some variables summed out.

    Attributes:
        tables: Logarithms over the variables that are left.
        rest: Draws the other variables, given those.
        still_tied: The variables that should have been summed out, but did not fit.
    """

    tables: list[Table]
    log_constant: float
    rest: list[Step]
    still_tied: list[int]

    @property
    def variables(self) -> list[int]:
        """The variables that are left."""
        return sorted({variable for table in self.tables for variable in table.axes})

    def without(self, model: Model, variables: Iterable[int], bound: int | None) -> "Collapsed":
        """Return the posterior with as many of some variables summed out as fit."""
        scopes, sizes = [frozenset(table.axes) for table in self.tables], model.structure.sizes
        buckets = exact_buckets(scopes, sizes, set(variables), model.max_entries, bound)
        done, summed = eliminate(self.tables, buckets), {bucket.variable for bucket in buckets}
        return Collapsed(
            [Table(axes, np.ascontiguousarray(values)) for axes, values in done.rest],
            self.log_constant + done.log_constant,
            [*done.steps, *self.rest],
            [variable for variable in self.still_tied if variable not in summed],
        )


def collapse(model: Model, posterior: Posterior, is_thorough: bool) -> Collapsed:
    """Sum out a posterior's tied variables or, to be thorough, every variable that fits."""
    tied = tied_variables((table.axes, coupling(table.values)) for table in posterior.tables)
    whole = Collapsed(posterior.tables, posterior.log_constant, posterior.barren, sorted(tied))
    return whole.without(model, whole.variables if is_thorough else tied, None)


def tied_variables(couplings: Iterable[tuple[tuple[int, ...], float]]) -> set[int]:
    """Return the variables that cannot move alone, given each table's axes and `coupling`."""
    totals: Counter[int] = Counter()
    tied: set[int] = set()
    for axes, strength in couplings:
        totals.update(dict.fromkeys(axes, strength))
        tied.update(axes if strength > _TIGHT_TABLE else ())
    return tied | {variable for variable, total in totals.items() if total > _TIGHT_VARIABLE}


def coupling(logs: Values) -> float:
    """Return the range of a table's logarithms, less what each variable explains alone."""
    if logs.ndim < 2:
        return 0
    if logs.min() == -np.inf:
        return np.inf
    for axis in range(logs.ndim):
        others = (*range(axis), *range(axis + 1, logs.ndim))
        logs = logs - logs.sum(axis=others, keepdims=True) * (logs.shape[axis] / logs.size)
    return float(logs.max() - logs.min())


def update_steps(
    tables: Sequence[Table], sizes: Sequence[int], arithmetic: Arithmetic = LOGARITHMS
) -> list[Step]:
    """Return steps that draw each variable from its Markov blanket, a colour at a time.

    No two variables of one colour share a table, so they can be drawn together.
    """
    blankets: dict[int, list[int]] = {}
    for number, table in enumerate(tables):
        for variable in table.axes:
            blankets.setdefault(variable, []).append(number)
    colours: dict[int, int] = {}
    for variable in sorted(blankets, key=lambda variable: -len(blankets[variable])):
        taken = {colours.get(other) for n in blankets[variable] for other in tables[n].axes}
        colours[variable] = next(colour for colour in count() if colour not in taken)
    shared: dict[int, Table] = {}

    def logarithms(table: Table) -> Table:
        return Table(table.axes, arithmetic.logarithms(table.values))

    def update(variable: int) -> Step:
        large = [n for n in blankets[variable] if tables[n].values.size > _MERGED_ENTRIES]
        scopes = {n: frozenset(tables[n].axes) for n in blankets[variable] if n not in large}
        groups = [[tables[n] for n in own] for own, _ in grouped(scopes, sizes, _MERGED_ENTRIES)]
        if len(groups) == 1 and not large:
            return conditional_step(groups[0], variable, arithmetic)[0]
        merged = [product(group, variable, arithmetic) for group in groups]
        shared.update({n: logarithms(tables[n]) for n in large if n not in shared})
        return Step(variable, (*map(logarithms, merged), *(shared[n] for n in large)), True)

    return [update(variable) for variable in sorted(colours, key=colours.__getitem__)]


def starting_steps(
    model: Model, collapsed: Collapsed, preferences: Mapping[int, Values] | None = None
) -> Elimination:
    """Return steps that draw a state that the evidence allows, or else give it no weight.

    R-hat can see a mode only if some chain starts in it, so all allowed states count alike,
    unless each variable has logarithms that say which to prefer.
    """
    sizes = model.structure.sizes
    preferences = preferences or {v: np.zeros(sizes[v]) for v in collapsed.variables}
    tables = [Table((variable,), logs) for variable, logs in preferences.items()]
    tables += [
        Table(axes, np.where(logs > -np.inf, 0, logs))
        for axes, logs in collapsed.tables
        if logs.min() == -np.inf
    ]
    scopes = [frozenset(table.axes) for table in tables]
    return eliminate(tables, split_buckets(scopes, sizes, model.max_entries // _START_SHARE))
