"""Compiles every kernel for an H100, on a machine that needs no GPU: `make check-gpu-compile`.

Each module here whose name ends in ``_kernels`` has a function ``kernels``, which yields a
`target.Kernel` for each function to check.
"""
