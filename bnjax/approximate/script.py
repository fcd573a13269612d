"""Steps as the integer tables that the kernel reads."""

import enum
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bnjax.approximate.findings import Layout
from bnjax.approximate.steps import Step, Table

_LEAST_LINES = 1 << 10
_LEAST_ENTRIES = 1 << 16


class Kind(enum.IntEnum):
    """How a block of steps is run."""

    DRAW = 0
    WEIGH = 1  # As DRAW, unless the case observes the variable; its findings enter the weight.
    MULTIPLY = 2


class Members(NamedTuple):
    """What differs between the steps of a block. The first axis is the place in the block.

    Attributes:
        steps: For each block: the variable, its number of states and its first column.
        tables: For each table: where it starts, and the stride of the step's own variable.
        terms: For each other axis of a table: its variable and its stride.
    """

    steps: Any
    tables: Any
    terms: Any


class Script(NamedTuple):
    """Blocks of steps that do not depend on each other, and so are taken together.

    Attributes:
        blocks: For each block: its range of tables, and the most states that a step has.
        spans: For each table: its range of terms.
    """

    blocks: Any
    spans: Any
    members: Members
    thresholds: Any
    logs: Any


class ScriptWriter:
    """Collects steps into blocks of ``width``, filled up with steps of a spare variable."""

    def __init__(self, layout: Layout, width: int) -> None:
        self._sizes, self._starts = [*layout.sizes.tolist(), 1], [*layout.starts.tolist(), 0]
        self._spare = len(layout.sizes)
        self._width = width
        self._blocks: list[tuple[int, int, int]] = []
        self._spans: list[tuple[int, int]] = []
        self._lines: tuple[list[Any], ...] = ([], [], [])
        # Each store starts with the entry that a filler reads: a logarithm of 0.
        self._stores: list[list[NDArray[Any]]] = [[np.zeros(1, np.uint32)], [np.zeros(1)]]
        self._filled = [1, 1]
        self._places: dict[int, tuple[Table, int]] = {}

    def write(self, steps: Sequence[Step]) -> NDArray[np.uint32]:
        """Add steps, and return the schedule that takes them: rows of a block and its `Kind`."""
        schedule = []
        for wave in _waves(steps) if self._width > 1 else ([step] for step in steps):
            for first in range(0, len(wave), self._width):
                schedule.append((len(self._blocks), Kind.MULTIPLY * wave[0].multiplies))
                self._write_block(wave[first : first + self._width])
        return np.array(schedule, np.uint32).reshape(-1, 2)

    def write_logs(self, logs: Sequence[NDArray[np.float64]]) -> None:
        """Put the logarithms of every table of thresholds at the same places, for `Kind.WEIGH`."""
        self._stores[1] += [values.ravel() for values in logs]

    def finish(self) -> Script:
        """Return the script. Its lengths are rounded up, so that many share a compiled kernel."""
        lines = _rounded(max(len(self._spans), len(self._lines[2]), self._spare), _LEAST_LINES)
        entries = _rounded(max(self._filled), _LEAST_ENTRIES)

        def padded(rows: list[Any], *shape: int) -> NDArray[np.uint32]:
            array = np.zeros((lines, *shape), np.uint32)
            array[: len(rows)] = np.reshape(rows, (-1, *shape))
            return array

        members = (
            np.ascontiguousarray(padded(rows, self._width, fields).swapaxes(0, 1))
            for rows, fields in zip(self._lines, (3, 2, 2), strict=True)
        )
        stores = [np.zeros(entries, parts[0].dtype) for parts in self._stores]
        for store, parts in zip(stores, self._stores, strict=True):
            np.concatenate(parts, out=store[: sum(map(len, parts))])
        return Script(padded(self._blocks, 3), padded(self._spans, 2), Members(*members), *stores)

    def _write_block(self, steps: Sequence[Step]) -> None:
        heads, tables, terms = self._lines
        spares = self._width - len(steps)
        variables = [step.variable for step in steps] + [self._spare] * spares
        heads.append([(v, self._sizes[v], self._starts[v]) for v in variables])
        first_table = len(tables)
        described = [[self._describe(step, table) for table in step.tables] for step in steps]
        for row in zip_longest(*described, *[()] * spares, fillvalue=((0, 0), [])):
            first_term = len(terms)
            tables.append([place for place, _ in row])
            terms.extend(zip_longest(*(own for _, own in row), fillvalue=(0, 0)))
            self._spans.append((first_term, len(terms)))
        self._blocks.append((first_table, len(tables), max(self._sizes[v] for v in variables)))

    def _describe(self, step: Step, table: Table) -> tuple[tuple[int, int], list[tuple[int, int]]]:
        if id(table) not in self._places:
            self._places[id(table)] = (table, self._filled[step.multiplies])
            self._stores[step.multiplies].append(table.values.ravel())
            self._filled[step.multiplies] += table.values.size
        strides, stride = {}, 1
        for variable in reversed(table.axes):
            strides[variable] = stride
            stride *= self._sizes[variable]
        return (self._places[id(table)][1], strides.pop(step.variable, 0)), list(strides.items())


def _waves(steps: Sequence[Step]) -> list[list[Step]]:
    """Group steps of one kind, each as soon after the earlier steps that it reads as can be."""
    depths: dict[int, int] = {}
    waves: dict[tuple[int, bool], list[Step]] = {}
    for step in steps:
        depth = 1 + max((depths.get(v, 0) for table in step.tables for v in table.axes), default=0)
        depths[step.variable] = depth
        waves.setdefault((depth, step.multiplies), []).append(step)
    # A block takes as long as its dearest step, so like goes with like.
    return [sorted(waves[key], key=_shape) for key in sorted(waves)]


def _shape(step: Step) -> tuple[int, ...]:
    return len(step.tables), *(table.values.size for table in step.tables)


def _rounded(length: int, least: int) -> int:
    while least < length:
        least *= 4
    return least
