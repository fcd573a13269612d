"""Closing one caller's connection, which gRPC's Python server has no way to do."""

import contextlib
import ipaddress
import os
import socket
from urllib.parse import unquote

import psutil


def disconnect(peer: str) -> None:
    """Shut the TCP connection that ``context.peer()`` names. gRPC then cancels its calls."""
    with contextlib.suppress(OSError, ValueError, psutil.Error):
        host, _, port = unquote(peer).partition(":")[2].rpartition(":")
        wanted = _endpoint(host.strip("[]"), int(port))
        for found in psutil.Process().net_connections("tcp"):
            if found.raddr and _endpoint(*found.raddr) == wanted:
                with socket.socket(fileno=os.dup(found.fd)) as own:
                    if _endpoint(*own.getpeername()[:2]) == wanted:  # The number may be reused.
                        own.shutdown(socket.SHUT_RDWR)


def _endpoint(host: str, port: int) -> tuple[object, int]:
    address = ipaddress.ip_address(host)
    return getattr(address, "ipv4_mapped", None) or address, port
