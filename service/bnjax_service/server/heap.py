"""Having glibc's allocator give freed memory back. Elsewhere these do nothing."""

import ctypes
import platform

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_ARENA_MAX = -8
# Each arena but the first can keep 64 MiB past any trim, which is a 16th of this.
_BYTES_AN_ARENA = 1 << 30


def limit_arenas(memory: int) -> None:
    """Have threads share as few heaps as suits a process with so much memory."""
    if _GLIBC:
        _GLIBC.mallopt(_M_ARENA_MAX, max(memory // _BYTES_AN_ARENA, 1))


def trim_heap() -> None:
    """Return freed memory to the system."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
