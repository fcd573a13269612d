"""The steps that chains take, each of which draws one variable, and the tables that they read."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bnjax.approximate.buckets import Bucket
from bnjax.approximate.findings import log, log_peak

# A random number has so many bits. One fewer than a word leaves room for a threshold of 1.
CHANCE_BITS = 31


class Table(NamedTuple):
    """Logarithms, or a conditional distribution's thresholds, with an axis for each variable."""

    axes: tuple[int, ...]
    values: NDArray[Any]


class Step(NamedTuple):
    """Draws a variable, given the states of the others in its tables.

    It has one table of thresholds, or else it ``multiplies`` tables of logarithms, and then the
    sum of their product over the variable is a factor of the sample's weight.
    """

    variable: int
    tables: tuple[Table, ...]
    multiplies: bool


class Elimination(NamedTuple):
    """Steps in the order to draw them, and what is left of the product without their variables."""

    steps: list[Step]
    rest: list[Table]
    log_constant: float


def thresholds(sums: NDArray[np.float64], totals: NDArray[np.float64]) -> NDArray[np.uint32]:
    """Return cumulative sums as bounds on a random number. No state of weight 0 gets any room."""
    scales = 2.0**CHANCE_BITS / np.where(totals > 0, totals, 1)
    return np.asarray(sums * scales + 0.5).astype(np.uint32)


def eliminate(tables: Sequence[Table], buckets: Sequence[Bucket]) -> Elimination:
    """Sum variables out of a product of tables, and keep the steps that draw them back in."""
    live = dict(enumerate(tables))
    count, steps = len(tables), []
    for variable, groups in buckets:
        products = [_product([live.pop(number) for number in group], variable) for group in groups]
        step, messages = _exactly(products[0]) if len(products) == 1 else _apart(products)
        steps.append(step)
        live.update(enumerate(messages, start=count))
        count += len(messages)
    constant = math.fsum(float(table.values) for table in live.values() if not table.axes)
    return Elimination(steps[::-1], [table for table in live.values() if table.axes], constant)


def _exactly(product: Table) -> tuple[Step, list[Table]]:
    peaks = log_peak(product.values, axis=0)
    sums = np.exp(product.values - peaks)
    for state in range(1, len(sums)):  # NumPy's cumsum is many times slower down this axis.
        sums[state] += sums[state - 1]
    step = Step(product.axes[0], (Table(product.axes, thresholds(sums, sums[-1])),), False)
    return step, [Table(product.axes[1:], log(sums[-1]) + peaks[0])]


def _apart(products: list[Table]) -> tuple[Step, list[Table]]:
    """Sum each group as if the others did not depend on their other variables.

    Any messages would do that are zero only where the true one is, since the step divides them
    out again. The nearer they are, the less the weights vary.
    """
    own = [_log_sum(table.values.reshape(len(table.values), -1), axis=1) for table in products]
    tables, messages = [], []
    for number, (axes, values) in enumerate(products):
        others = np.sum(own[:number] + own[number + 1 :], axis=0)
        others -= log_peak(others, axis=0)
        message = _log_sum(values + others.reshape(-1, *[1] * (len(axes) - 1)), axis=0)
        messages.append(Table(axes[1:], message))
        tables.append(Table(axes, values - np.where(message > -np.inf, message, 0)))
    return Step(products[0].axes[0], tuple(tables), True), messages


def _product(tables: list[Table], first: int) -> Table:
    """Return the product of tables, with a variable that they all have on its first axis."""
    axes = (first, *sorted({variable for table in tables for variable in table.axes} - {first}))
    total = None
    for own, values in sorted(tables, key=lambda table: table.values.size):
        values = values.transpose([own.index(variable) for variable in axes if variable in own])
        values = values[tuple([slice(None) if variable in own else None for variable in axes])]
        total = values if total is None else np.add(total, values, order="C")
    return Table(axes, np.ascontiguousarray(total))


def _log_sum(logs: NDArray[np.float64], axis: int) -> NDArray[np.float64]:
    peaks = log_peak(logs, axis)
    return np.asarray(log(np.exp(logs - peaks).sum(axis=axis)) + peaks.squeeze(axis))
