"""Compile every kernel for an H100, and exit 1 if one would wait on the host inside a launch."""

import argparse
import importlib
import pkgutil
import sys
from collections.abc import Iterator

import jax
import numpy as np
from jax import lax

from benchmarks import gpu_compile
from benchmarks.gpu_compile.hlo import summarise
from benchmarks.gpu_compile.target import Kernel, compile_for_h100
from benchmarks.reporting import figure, header, row


def main() -> None:
    """Print a row for each kernel."""
    modules = [m.name for m in pkgutil.iter_modules(gpu_compile.__path__)]
    groups = [name.removesuffix("_kernels") for name in modules if name.endswith("_kernels")]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_compile", description=__doc__)
    parser.add_argument("--group", action="append", choices=groups, help="(default: all)")
    arguments = parser.parse_args()
    for control in _kernels_that_wait():
        if not summarise(compile_for_h100(control).as_text() or "").waits:
            sys.exit(f"This check cannot read JAX {jax.__version__}: it missed {control.name}.")
    failures = []
    header("kernel", "launches", "padding", "temporary memory (MiB)", "waits on the host")
    for group in arguments.group or groups:
        for kernel in importlib.import_module(f"{gpu_compile.__name__}.{group}_kernels").kernels():
            compiled = compile_for_h100(kernel)
            summary, memory = summarise(compiled.as_text() or ""), compiled.memory_analysis()
            assert memory is not None
            padding = "" if kernel.useful is None else f"{1 - kernel.useful:.0%}"
            temporary = figure(memory.temp_size_in_bytes / 2**20)
            row(kernel.name, summary.launches, padding, temporary, len(summary.waits))
            if summary.waits:
                failures.append(f"{kernel.name} waits on the host at {', '.join(summary.waits)}")
    if failures:
        sys.exit("\n".join(failures))


def _kernels_that_wait() -> Iterator[Kernel]:
    """Yield kernels that must fail, to show that the check still reads this version's HLO."""

    def loop(turns: jax.Array, values: jax.Array) -> object:
        return lax.fori_loop(0, turns, lambda _, x: x * x, values)

    def branch(choice: jax.Array, values: jax.Array) -> object:
        def turn(_: jax.Array, x: jax.Array) -> object:
            return lax.cond(x[0] > choice, lax.sort, lax.cumsum, x)

        return lax.fori_loop(0, 8, turn, values)

    arguments = np.int32(0), np.zeros(64, np.float32)
    yield Kernel("a loop with a run-time bound", jax.jit(loop), arguments)
    yield Kernel("a branch inside a fixed loop", jax.jit(branch), arguments)


if __name__ == "__main__":
    main()
