"""CSV, its kin with other separators, and Netica's case files."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bnjax.errors import InvalidQuery
from bnjax.formats.cases.batch import CaseBatch
from bnjax.formats.cases.layout import BLANKS, Layout, find_layout, with_single_blanks
from bnjax.formats.cases.matching import Matcher
from bnjax.formats.cases.source import MAX_ROW_BYTES, Lines, Source, too_long
from bnjax.formats.cases.tables import TableReader

NETICA_MARK = "~->[CASE-1]->~"
_NETICA_COMMENT = re.compile(r"(?<!\S)(//.*|/\*(?s:.*?)(\*/|\Z))")
_GAP = re.compile(r"^[ \t]*\n", re.MULTILINE)


def read_delimited(
    source: Source, blocks: Iterator[Lines], matcher: Matcher, has_header: bool, is_netica: bool
) -> Iterator[CaseBatch]:
    """Yield the cases of a table of text."""
    blocks = map(_without_comments, blocks) if is_netica else blocks
    top = next(blocks)
    layout = find_layout(top.text, matcher, has_header)
    blocks = chain([Lines(top.text.split("\n", layout.skipped)[-1], 1 + layout.skipped)], blocks)
    if len(layout.titles) == 1 and not is_netica:
        blocks = _without_gaps(blocks)
    # Spreadsheets add columns with no title, which do no harm while they are empty.
    is_spare = [
        not (title.strip() or "" in matcher.carry + matcher.ignore) for title in layout.titles
    ]
    used = [place for place, spare in enumerate(is_spare) if not spare]
    reader = TableReader(matcher, matcher.columns([layout.titles[place] for place in used]))
    matcher.check_all_found(layout.titles)
    for lines, table in _tables(blocks, layout):
        for place in (place for place, spare in enumerate(is_spare) if spare):
            _check_empty(table.column(place), place)
        line_of = partial(_line_of, lines, layout.separator)
        yield from reader.batches(table.select(used), source.progress, line_of)


def _without_comments(lines: Lines) -> Lines:
    if "/" not in lines.text:
        return lines
    return lines._replace(text=_NETICA_COMMENT.sub(lambda c: "\n" * c[0].count("\n"), lines.text))


def _without_gaps(blocks: Iterable[Lines]) -> Iterator[Lines]:
    """A spreadsheet saves an empty cell of a lone column as an empty line."""
    line = None
    for lines in blocks:
        gap = None if line else _GAP.search(lines.text)
        if gap:
            line = lines.first + lines.text.count("\n", 0, gap.start())
        if line and lines.text[gap.end() if gap else 0 :].strip():
            raise InvalidQuery(
                f"line {line}: with only one column, an empty line could be a case or none; "
                "write * for a missing value, or remove the line"
            )
        yield lines


def _tables(blocks: Iterable[Lines], layout: Layout) -> Iterator[tuple[Lines, Any]]:
    """Parse each block, joined to the next if it ends inside quotes."""
    unfinished = None
    for lines in blocks:
        if layout.separator == BLANKS:
            lines = lines._replace(text=with_single_blanks(lines.text))
        if unfinished:
            lines = Lines(unfinished.text + lines.text, unfinished.first)
        table = _parse(lines, layout)
        unfinished = lines if table is None else None
        if table is not None:
            yield lines, table
        elif len(lines.text) > 2 * MAX_ROW_BYTES:
            raise too_long(_line_of(lines, layout.separator, -1))
    if unfinished:
        line = _line_of(unfinished, layout.separator, -1)
        raise InvalidQuery(f"line {line}: a quote is opened and never closed")


def _parse(lines: Lines, layout: Layout) -> Any:
    """Return a block's cells as text, or None if it ends inside quotes."""
    width, misfits = len(layout.titles), []
    # Arrow lets an open quote swallow every later row. This one shows whether it did.
    last_row = layout.separator * width + "\0"

    def on_misfit(row: Any) -> str:
        if not row.text.strip():
            return "skip"
        misfits.append(row)
        return "skip" if row.text.endswith("\0") else "error"

    data, names = (lines.text + last_row).encode(), list(map(str, range(width)))
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=layout.separator, newlines_in_values=True, invalid_row_handler=on_misfit
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(names, pa.string())
            ),
        )
    except pa.ArrowInvalid as error:
        if not misfits:
            raise InvalidQuery(f"cannot be read as a table: {error}") from error
        text, cells = "\n" + lines.text, misfits[0].actual_columns
        line = lines.first + text.count("\n", 0, max(text.find(f"\n{misfits[0].text}\n"), 0))
        raise InvalidQuery(
            f"line {line}: the row has {cells} cell{'s' * (cells > 1)}, and should have {width}"
        ) from None
    is_whole = misfits and misfits[-1].text == last_row
    return table.rename_columns(layout.titles) if is_whole else None


def _check_empty(cells: Any, place: int) -> None:
    if pc.max(pc.binary_length(pc.utf8_trim_whitespace(cells))).as_py():
        raise InvalidQuery(
            f"column {place + 1} has values but no title; if it holds no findings, "
            "carry it or ignore it by the name ''"
        )


def _line_of(lines: Lines, separator: str, row: int) -> int:
    """Return the line on which a row of a block starts. Row -1 is the last."""
    starts, line = [], 0
    reader = csv.reader(physical := io.StringIO(lines.text).readlines(), delimiter=separator)
    try:
        for cells in reader:
            if len(cells) > 1 or physical[line].strip():
                starts.append(line)
            line = reader.line_num
    except csv.Error:  # A cell that is too long for this reader.
        starts.append(line)
    return lines.first + starts[min(row, len(starts) - 1)]
