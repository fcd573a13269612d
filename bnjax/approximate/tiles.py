"""Working through a batch's tiles on several threads, under the control of the calling one."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

Report = Callable[[float], None]

_POLL_SECONDS = 0.02


class _Stopped(Exception):
    """Ends a helper's tile because another thread has failed."""


def run_tiles(
    work: Callable[[range, Report], None], tiles: Sequence[range], threads: int, report: Report
) -> None:
    """Call ``work`` on each tile of rows, with a function to tell what share of it is done.

    Only the calling thread calls ``report``, with the number of rows done. While that call lasts
    the helpers wait, and if it raises they stop, so a scheduler controls them all.
    """
    pending, lock, stopped = iter(tiles), threading.Lock(), threading.Event()
    done = [0.0] * threads

    def checkpoint(thread: int) -> None:
        with lock:
            if not thread:
                report(sum(done))
        if stopped.is_set():
            raise _Stopped

    def serve(thread: int) -> None:
        try:
            for tile in pending:

                def advance(
                    share: float, before: float = done[thread], size: int = len(tile)
                ) -> None:
                    done[thread] = before + size * min(share, 1)
                    checkpoint(thread)

                work(tile, advance)
                advance(1)
        except _Stopped:
            pass
        except BaseException:
            stopped.set()
            raise

    if threads == 1:
        serve(0)
        return
    with ThreadPoolExecutor(threads - 1, "bnjax") as pool:
        helpers = [pool.submit(serve, thread) for thread in range(1, threads)]
        try:
            serve(0)
            while wait(helpers, _POLL_SECONDS).not_done:
                with lock:
                    report(sum(done))
        finally:
            stopped.set()
        for helper in helpers:
            helper.result()
