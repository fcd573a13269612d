"""The command that serves models."""

import argparse
import asyncio
from argparse import ArgumentParser, Namespace
from pathlib import Path

from bnjax_service.cli import sources
from bnjax_service.cli.options import Commands, add_engine


def serve(arguments: Namespace) -> int:
    """answer queries over gRPC"""
    from bnjax_service.server.lifecycle import serve_until_signalled
    from bnjax_service.server.models import read_networks

    networks = read_networks(arguments.models)
    engines = {name: sources.engine_for(network, arguments) for name, network in networks.items()}
    asyncio.run(serve_until_signalled(engines, arguments.host, arguments.port))
    return 0


def _listener(options: ArgumentParser) -> None:
    options.add_argument(
        "models", nargs="*", type=Path, metavar="MODEL", help="files or folders (default: examples)"
    )
    options.add_argument("--host", default="127.0.0.1", help="(default: %(default)s)")
    options.add_argument(
        "--port", type=_port, default=50051, help="0 takes a free one (default: %(default)s)"
    )


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)


COMMANDS: Commands = {serve: [_listener, add_engine]}
