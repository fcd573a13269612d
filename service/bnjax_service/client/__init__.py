"""The Python client. A remote model has an engine's query methods, results and errors."""

from bnjax_service.client.asynchronous import AsyncClient, AsyncRemoteModel
from bnjax_service.client.blocking import Client
from bnjax_service.client.remote import RemoteModel
from bnjax_service.client.tls import Tls

__all__ = ["AsyncClient", "AsyncRemoteModel", "Client", "RemoteModel", "Tls"]
