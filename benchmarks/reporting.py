"""What every part of the benchmark uses: a fresh process, and Markdown tables."""

import multiprocessing
from collections.abc import Callable
from typing import TypeVar

import numpy as np

_T = TypeVar("_T")


def isolated(function: Callable[..., _T], *arguments: object, timeout: float | None = None) -> _T:
    """Call a function in a new process, which has nothing cached."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply_async(function, arguments).get(timeout)


def figure(number: float) -> str:
    """Return a number to three significant digits."""
    return np.format_float_positional(number, 3, fractional=False, trim="-")


def ms(seconds: float) -> str:
    """Return seconds as milliseconds."""
    return figure(seconds * 1000)


def header(*titles: str) -> None:
    """Start a Markdown table."""
    print()
    row(*titles)
    row(*["---"] * len(titles))


def row(*cells: object) -> None:
    """Print a row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)
