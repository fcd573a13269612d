"""A circuit as integer tables, which one small compiled kernel can run whatever the network."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bnjax.executor.circuit import MAX_TERMS, ONE, TERM_BITS
from bnjax.executor.lowering import LoweredPlan
from bnjax.executor.segments import Indices, places_in, starts_of
from bnjax.executor.waves import Wave, assign_rows, give_own_rows, live_waves, merge_by_depth
from bnjax.planner.einsum import Einsum

FIRST_INPUT_ROW = ONE + 1
BLOCK_LINES = 1 + 2 * MAX_TERMS
_NARROWEST_BLOCK, _WIDEST_BLOCK = 32, 4096


class Ratios(NamedTuple):
    """The rows whose ratios are a program's posteriors."""

    numerators: Any
    denominators: Any


class Trace(NamedTuple):
    """The tables for tracing an assignment back from the root.

    Attributes:
        first_row: The rows from here on are traced, and are never used again for another value.
        factors: (traced rows + 1, 2, `MAX_TERMS`): the rows that each one's terms multiply,
            after an entry of zeros for a walk that has ended.
        turns: The most traced rows that one assignment passes through.
        queue: Zeros, with room for those rows.
    """

    first_row: Any
    factors: Any
    turns: Any
    queue: Any


class Tables(NamedTuple):
    """The arrays that the kernel takes. Their lengths are rounded up, so plans share kernels.

    ``code`` has a column for each sum of a block. An instruction is a line that holds
    ``row << TERM_BITS | terms - 1``, and then two lines of rows for each term. In a block,
    every sum has `MAX_TERMS` terms and the count is left out.
    """

    code: Any
    instructions: Any
    input_variables: Any
    input_states: Any
    root: Any
    outputs: Ratios | Trace


@dataclass(frozen=True)
class Program:
    """Tables, and the workspace that they index.

    Attributes:
        initial: What each row of the workspace holds at the start.
        first_inputs: The first input of each variable that has any.
        columns: How many of the ratios are not padding.
        forward_instructions: How many instructions it takes to reach the root.
        products: The multiplications made for one case.
    """

    tables: Tables
    initial: NDArray[np.float64]
    first_inputs: dict[int, int]
    columns: int
    forward_instructions: int
    products: int


def assemble(lowered: LoweredPlan, einsum: Einsum, in_blocks: bool) -> Program:
    """Return the program of a lowered plan, using up its circuit.

    Args:
        in_blocks: Whether an instruction is a block of sums, each padded to `MAX_TERMS` and
            ordered by depth, for a device that runs a block at once. Otherwise it is one
            sum, in the depth-first order that suits a cache.
    """
    circuit, all_states = lowered.circuit, sum(einsum.sizes)
    results = np.concatenate([lowered.numerators, lowered.denominators, [lowered.root]])
    waves = live_waves(circuit, results)
    traced = [w for w in waves if einsum.task.gives_states and w.results[0] >= lowered.first_traced]
    forward = sum(len(wave.results) for wave in waves if wave.results[0] < lowered.forward_size)
    products = sum(len(wave.left) for wave in waves)
    if in_blocks:
        waves = merge_by_depth(waves, circuit.size)

    # The workspace holds zero and one, the inputs, the other constants, and then the sums.
    inputs = _port_size(len(lowered.input_states), all_states)
    constants = len(lowered.constants)
    rows = np.zeros(circuit.size, np.uint32)
    rows[ONE] = ONE
    rows[FIRST_INPUT_ROW:constants] = inputs + np.arange(FIRST_INPUT_ROW, constants)
    rows[constants : circuit.leaves] = FIRST_INPUT_ROW + np.arange(circuit.leaves - constants)
    outputs: Ratios | Trace
    if einsum.task.gives_states:
        used = give_own_rows(waves, rows, inputs + constants)
        outputs = _trace(traced, rows, used, lowered.root)
    else:
        used = assign_rows(waves, rows, inputs + constants, results)
        columns = _port_size(len(lowered.numerators), all_states)
        ends = (lowered.numerators, lowered.denominators)
        outputs = Ratios(*(_padded(rows[values], columns) for values in ends))
    initial = np.zeros(capacity(used, 1 << 10))
    initial[rows[:constants]] = lowered.constants

    code, count = _block_code(waves, rows, len(initial)) if in_blocks else _serial_code(waves, rows)
    variables = _padded(lowered.input_variables, inputs)
    states = _padded(lowered.input_states, inputs)
    (firsts,) = (lowered.input_states == 0).nonzero()
    return Program(
        Tables(code, np.uint32(count), variables, states, rows[lowered.root], outputs),
        initial,
        dict(zip(lowered.input_variables[firsts].tolist(), firsts.tolist(), strict=True)),
        len(lowered.numerators),
        count if in_blocks else forward,
        products,
    )


def _trace(waves: list[Wave], rows: Indices, used: int, root: int) -> Trace:
    count = sum(len(wave.results) for wave in waves)
    first_row = used - count
    factors = np.zeros((capacity(count + 1, 1 << 8), 2, MAX_TERMS), np.uint32)
    turns = np.zeros(len(rows), np.int32)
    for wave in waves:
        entries = (rows[wave.results] - first_row + 1).repeat(wave.counts)
        terms = places_in(wave.counts)
        factors[entries, 0, terms], factors[entries, 1, terms] = rows[wave.left], rows[wave.right]
        below = turns[wave.left] + turns[wave.right]
        turns[wave.results] = np.maximum.reduceat(below, starts_of(wave.counts)) + 1
    queue = np.zeros(capacity(int(turns[root]) + 2, 16, steps=2), np.uint32)
    return Trace(np.uint32(first_row), factors, np.uint32(turns[root]), queue)


def _serial_code(waves: list[Wave], rows: Indices) -> tuple[Indices, int]:
    instructions = sum(len(wave.results) for wave in waves)
    length = instructions + 2 * sum(len(wave.left) for wave in waves)
    code = np.zeros(capacity(length, 1 << 13), np.uint32)
    while waves:
        wave = waves.pop()
        counts = wave.counts.astype(np.intp)
        end, length = length, length - len(counts) - 2 * len(wave.left)
        words = code[length:end]
        words[starts_of(2 * counts + 1)] = rows[wave.results] << TERM_BITS | counts - 1
        lefts = np.arange(1, len(counts) + 1).repeat(counts) + np.arange(0, 2 * len(wave.left), 2)
        words[lefts] = rows[wave.left]
        words[1:][lefts] = rows[wave.right]
    return code[:, None], instructions


def _block_code(waves: list[Wave], rows: Indices, nowhere: int) -> tuple[Indices, int]:
    """Padding terms multiply zero by zero, and padding sums go to rows from ``nowhere`` on."""
    widths = np.array([len(wave.results) for wave in waves] or [1])
    block = min(max(1 << int(widths.mean()).bit_length() >> 1, _NARROWEST_BLOCK), _WIDEST_BLOCK)
    blocks = -(-widths // block)
    code = np.zeros((capacity(int(blocks.sum()), 16, steps=4), BLOCK_LINES, block), np.uint32)
    code[:, 0] = (nowhere + np.arange(block)) << TERM_BITS
    for wave, first in zip(waves, starts_of(blocks), strict=False):
        instruction, column = np.divmod(first * block + np.arange(len(wave.results)), block)
        code[instruction, 0, column] = rows[wave.results] << TERM_BITS
        instruction, column = instruction.repeat(wave.counts), column.repeat(wave.counts)
        lines = 1 + 2 * places_in(wave.counts)
        code[instruction, lines, column] = rows[wave.left]
        code[instruction, lines + 1, column] = rows[wave.right]
    return code.reshape(-1, block), len(code)


def capacity(needed: int, least: int, steps: int = 1) -> int:
    """Round up to one of ``steps`` sizes an octave, or of four where waste would matter."""
    steps = 4 if needed > 1 << 16 else steps
    grain = max((1 << needed.bit_length()) // (2 * steps), 1)
    return max(-(-needed // grain) * grain, least)


def _port_size(needed: int, usual: int) -> int:
    """Round up to a power of four, or to the usual size if that comes first."""
    size = 16
    while size < needed:
        size *= 4
    return min(size, usual) if needed <= usual else capacity(needed, 16)


def _padded(values: Indices, length: int) -> Indices:
    padded = np.zeros(length, np.uint32)
    padded[: len(values)] = values
    return padded
