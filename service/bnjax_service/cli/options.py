"""The groups of options that commands share."""

import argparse
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bnjax.model.questions import METHODS
from bnjax_service.cli.output import FORMATS

# Each command's function, with the functions that add its options.
Commands = dict[Callable[[Namespace], int], list[Callable[[ArgumentParser], None]]]

TASKS = ("marginals", "evidence", "joint", "mpe", "map")
UAI_TASKS = {"mar": "marginals", "pr": "evidence", "mmap": "map"}


def add_model(options: ArgumentParser) -> None:
    options.add_argument(
        "model", metavar="MODEL", help="a BIF or UAI file, an example, or a served model's name"
    )


def add_variables(options: ArgumentParser) -> None:
    either = options.add_mutually_exclusive_group()
    either.add_argument(
        "-q",
        "--query",
        action="append",
        dest="variables",
        metavar="VAR",
        help="a variable to ask about (default: all)",
    )
    either.add_argument("--query-file", metavar="FILE", help="the variables, from a UAI query file")


def add_evidence(options: ArgumentParser) -> None:
    group = options.add_argument_group("evidence")
    repeated = partial(group.add_argument, action="append", default=[])
    repeated("-e", "--evidence", metavar="VAR=STATE", help="a finding")
    repeated("--one-of", nargs="+", metavar=("VAR", "STATE"), help="a set finding")
    repeated("--likelihood", nargs="+", metavar=("VAR", "WEIGHT"), help="virtual evidence")
    repeated("--do", metavar="VAR=STATE", help="an intervention")
    group.add_argument("--cases", metavar="FILE", help="a batch, from a .jsonl or UAI .evid file")


def add_task(options: ArgumentParser) -> None:
    options.add_argument(
        "--task",
        type=lambda name: UAI_TASKS.get(name.lower(), name.lower()),
        choices=TASKS,
        default="marginals",
        help="what to ask; MAR, PR and MMAP also work (default: marginals)",
    )


def add_top(options: ArgumentParser) -> None:
    options.add_argument("--top", type=int, metavar="K", help="the K best, for mpe and map")


def add_method(options: ArgumentParser) -> None:
    options.add_argument("--method", choices=METHODS, default="exact", help="(default: exact)")


def add_draws(options: ArgumentParser) -> None:
    options.add_argument("-n", "--count", type=int, default=10, help="for each case (default: 10)")
    options.add_argument("--seed", type=int, default=0, help="(default: 0)")


def add_order(options: ArgumentParser) -> None:
    options.add_argument("--order", nargs="+", metavar="VAR", help="an elimination order to cost")


def add_structure(options: ArgumentParser) -> None:
    repeated = partial(options.add_argument, action="append", metavar="VAR")
    repeated("-q", "--query", dest="variables", help="a variable to describe in full")
    repeated("--given", default=[], help="a variable to take as observed")
    repeated("--against", default=[], help="a variable to test for d-separation from those of -q")


def add_output(options: ArgumentParser, formats: tuple[str, ...] = FORMATS) -> None:
    options.add_argument(
        "--format", choices=formats, help="(default: by the output file's suffix, or else table)"
    )
    options.add_argument("-o", "--output", type=Path, metavar="FILE", help="write to a file")


def add_server(options: ArgumentParser) -> None:
    options.add_argument("--server", metavar="HOST:PORT", help="ask a running server")


def add_engine(options: ArgumentParser) -> None:
    group = options.add_argument_group("engine", argument_default=argparse.SUPPRESS)
    group.add_argument("--dtype", choices=["float64", "float32"], help="(default: float64)")
    group.add_argument("--device", choices=["cpu", "gpu"], help="(default: a GPU if there is one)")
    group.add_argument(
        "--memory-limit", type=float, metavar="BYTES", help="for each model's plans and buffers"
    )
    group.add_argument(
        "--max-operations", type=float, metavar="COUNT", help="multiplications for one case"
    )
