"""The client's side of TLS."""

import contextlib
import ssl
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc

from bnjax.errors import InvalidQuery
from bnjax_service.codec.keys import check_key_type

# Opens a channel, given an address and gRPC's options.
Connector = Callable[[str, list[tuple[str, Any]]], grpc.Channel]


@dataclass(frozen=True, kw_only=True)
class Tls:
    """How to check a server, and what to show it. The files are PEM.

    Attributes:
        ca: The authorities to trust. By default the public ones that gRPC ships with.
        certificate: For mutual TLS, the client's certificate chain.
        key: That certificate's private key, with no password.
        server_name: The name that the server's certificate must have. By default the address's.
    """

    ca: str | Path | None = None
    certificate: str | Path | None = None
    key: str | Path | None = None
    server_name: str | None = None

    def connector(self) -> Connector:
        """Read the files, or raise `InvalidQuery`."""
        if (self.certificate is None) != (self.key is None):
            raise InvalidQuery("mutual TLS needs both a certificate and its key")
        # gRPC would report a bad file only later, as a server that cannot be reached.
        checker = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if self.ca is not None:
            with _reading(f"{self.ca} as PEM certificates"):
                checker.load_verify_locations(self.ca)
        if self.certificate is not None and self.key is not None:
            with _reading(f"{self.certificate} and {self.key} as a PEM certificate and its key"):
                checker.load_cert_chain(self.certificate, self.key, password="")
                check_key_type(Path(self.key).read_bytes())
        files = (self.ca, self.key, self.certificate)
        credentials = grpc.ssl_channel_credentials(
            *(None if file is None else Path(file).read_bytes() for file in files)
        )
        name = [("grpc.ssl_target_name_override", self.server_name)] if self.server_name else []
        return lambda address, options: grpc.secure_channel(address, credentials, options + name)


@contextlib.contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidQuery(f"cannot read {what}: {error.strerror}") from None
    except ValueError as error:
        raise InvalidQuery(f"cannot use {what}: {error}") from None
