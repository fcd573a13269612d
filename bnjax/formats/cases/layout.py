"""Finding the header of delimited text, and what separates its cells."""

import csv
import re
from collections.abc import Iterator
from typing import NamedTuple

from bnjax.errors import InvalidQuery
from bnjax.formats.cases.matching import Matcher
from bnjax.model.names import quote, suggest

BLANKS = " "
MAX_COLUMNS = 100_000
_SEPARATORS = (",", ";", "\t", "|", BLANKS)
_LINES_SEARCHED = 100
_CHARACTERS_SEARCHED = 1 << 16
_WORD = re.compile(r'"[^"]*"|[^ \t]+')


class Layout(NamedTuple):
    """A table's separator, its columns' titles, and how many lines come before its rows."""

    separator: str
    titles: list[str]
    skipped: int


def with_single_blanks(text: str) -> str:
    """Return lines with one blank between cells that were lined up by blanks and tabs."""
    is_lined_up = text.startswith(" ") or any(gap in text for gap in ("\t", "  ", " \n", "\n "))
    if not is_lined_up:
        return text
    return "\n".join(BLANKS.join(_WORD.findall(line)) for line in text.split("\n"))


def find_layout(text: str, matcher: Matcher, has_header: bool) -> Layout:
    """Return the layout under which one of the first lines names the most columns."""
    end = text.find("\n", _CHARACTERS_SEARCHED)
    lines = (text if end < 0 else text[:end]).split("\n")[:_LINES_SEARCHED]
    if not any(line.strip() for line in lines):
        raise InvalidQuery("has no cases, and no header")
    tables = {separator: [_cells(line, separator) for line in lines] for separator in _SEPARATORS}
    if not has_header:
        width = len(matcher.domain.variables)
        separator = max(tables, key=lambda s: sum(len(cells) == width for cells in tables[s]))
        return Layout(separator, list(matcher.domain.variables), 0)
    # Among equals the first wins: the earliest line, and then the commonest separator.
    known, _, layout = max(_candidates(tables, matcher), key=lambda c: (c[0], -c[2].skipped, c[1]))
    if not known:
        raise _no_header(tables, matcher)
    _check_titles_above(layout, tables[layout.separator], matcher)
    return layout


def _cells(line: str, separator: str) -> list[str]:
    line = with_single_blanks(line) if separator == BLANKS else line
    if not line.strip() or line.count(separator) >= MAX_COLUMNS:
        return []
    try:
        return next(csv.reader([line], delimiter=separator))
    except csv.Error:
        return []


def _candidates(
    tables: dict[str, list[list[str]]], matcher: Matcher
) -> Iterator[tuple[int, int, Layout]]:
    """Yield each line's count of known titles, and of the rows that are as wide as it."""
    for separator, rows in tables.items():
        widths = list(map(len, rows))
        for number, cells in enumerate(rows):
            known = sum(map(matcher.knows, cells))
            if separator == BLANKS and 2 * known < len(cells):
                known = 0  # A sentence that mentions a variable.
            yield known, widths[number:].count(len(cells)), Layout(separator, cells, number + 1)


def _check_titles_above(layout: Layout, rows: list[list[str]], matcher: Matcher) -> None:
    """Sorting a sheet can put its header among the cases, which must not pass for a title."""
    for number, cells in enumerate(rows[: layout.skipped - 1], start=1):
        pairs = zip(layout.titles, cells, strict=True) if len(cells) == len(layout.titles) else ()
        if any(_is_finding(title, cell, matcher) for title, cell in pairs):
            raise InvalidQuery(f"line {number} has a case, but the header is line {layout.skipped}")


def _is_finding(title: str, cell: str, matcher: Matcher) -> bool:
    try:
        variable = matcher.column(title).variable
        return variable is not None and matcher.state(variable, cell) >= 0
    except InvalidQuery:
        return False


def _no_header(tables: dict[str, list[list[str]]], matcher: Matcher) -> InvalidQuery:
    rows = (cells for separator in _SEPARATORS for cells in tables[separator] if cells)
    cells = next((cells for cells in rows if len(cells) > 1), None)
    cells = cells or next(filter(None, tables[","]), None)
    if not cells:
        return InvalidQuery(f"its rows are past the limit of {MAX_COLUMNS:,} columns")
    return InvalidQuery(
        f"no line at the top is a header that names a variable: {quote(cells[0])} is none; "
        f"{suggest(cells[0], matcher.domain.variables)} (if the columns are all the variables "
        "in order, use --no-header)"
    )
