"""The gRPC server, its client and the command line. Importing this does not import JAX."""

from bnjax_service.client import AsyncClient, AsyncRemoteModel, Client, RemoteModel, Tls
from bnjax_service.codec.statuses import Overloaded, ServerError

__all__ = [
    "AsyncClient",
    "AsyncRemoteModel",
    "Client",
    "Overloaded",
    "RemoteModel",
    "ServerError",
    "Tls",
]
