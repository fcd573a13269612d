"""The event loop that the server runs on."""

import asyncio

from bnjax_service.codec.statuses import ServerError


def new_event_loop() -> asyncio.AbstractEventLoop:
    """Return a uvloop loop, or raise `ServerError` where there is none."""
    try:
        import uvloop
    except ImportError:
        raise ServerError(
            "the server needs uvloop, which is not installed and does not run on Windows; "
            "use Linux, macOS, WSL or a container"
        ) from None
    return uvloop.new_event_loop()
