"""The server as a whole process: what it sets for all threads, its signals and its exit."""

import asyncio
import contextlib
import gc
import logging
import os
import signal
import sys
from typing import NoReturn

import uvloop

from bnjax.errors import Error
from bnjax_service.server import logs
from bnjax_service.server.settings import Settings

# A small query takes the GIL a dozen times, and by default waits 5 ms for it behind a planner.
_SWITCH_SECONDS = 2e-4
_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def serve_until_signalled(settings: Settings) -> NoReturn:
    """Serve until SIGTERM or SIGINT, and then end the process with status 0."""
    if settings.threads:
        os.environ["PJRT_NPROC"] = str(settings.threads)  # JAX must not be imported before this.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)
    try:
        with logs.writing(settings.log_format, settings.log_level):
            try:
                uvloop.run(_serve(settings))
            except (Error, OSError) as error:
                if settings.log_format == "text":
                    raise
                logs.event("start_failed", "{error}", logging.ERROR, error=error)
                sys.exit(1)
    finally:
        sys.setswitchinterval(interval)
    os._exit(0)  # A thread that is planning or compiling cannot be stopped, nor safely outlived.


async def _serve(settings: Settings) -> None:
    task, loop = asyncio.current_task(), asyncio.get_running_loop()
    assert task is not None
    for number in _SIGNALS:
        # A second signal must not cut the shutdown short.
        loop.add_signal_handler(number, lambda: task.cancelling() or task.cancel())

    import jax

    from bnjax_service.server.lifecycle import serving

    # Otherwise every lane's kernels wait in one queue, for XLA's own threads.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    if settings.compile_cache:
        settings.compile_cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        jax.config.update("jax_compilation_cache_dir", str(settings.compile_cache))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    gc.freeze()  # Otherwise each full collection pauses every call to walk JAX's modules.
    with contextlib.suppress(asyncio.CancelledError):
        async with serving({}, settings):
            await asyncio.Event().wait()
