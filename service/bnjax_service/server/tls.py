"""The server's TLS credentials, which follow their files as certificates are renewed."""

import logging
import ssl
from pathlib import Path
from typing import Any

import grpc

from bnjax_service.codec.keys import check_key_type
from bnjax_service.codec.statuses import ServerError
from bnjax_service.server import logs
from bnjax_service.server.settings import Settings


def credentials_of(settings: Settings) -> grpc.ServerCredentials | None:
    """Return the credentials that the settings name, or None for plaintext."""
    cert, key, client_ca = settings.tls_cert, settings.tls_key, settings.tls_client_ca
    if not (cert or key or client_ca):
        return None
    if not (cert and key):
        raise ServerError("TLS needs both --tls-cert and --tls-key")
    files = _Files(cert, key, client_ca)
    first = files.changed()
    assert first is not None
    renewed: Any = files.renewed  # gRPC's stubs do not know that it may give None.
    return grpc.dynamic_ssl_server_credentials(first, renewed, client_ca is not None)


class _Files:
    def __init__(self, cert: Path, key: Path, client_ca: Path | None) -> None:
        self._cert, self._key, self._client_ca = cert, key, client_ca
        self._contents: list[bytes | None] = []

    def changed(self) -> grpc.ServerCertificateConfiguration | None:
        """Return what the files hold, unless it was seen last time. Raise if it is unusable."""
        paths = (self._cert, self._key, self._client_ca)
        try:
            cert, key = self._cert.read_bytes(), self._key.read_bytes()
            client_ca = self._client_ca.read_bytes() if self._client_ca else None
            if [cert, key, client_ca] == self._contents:
                return None
            self._contents = [cert, key, client_ca]
            # gRPC would say only that it cannot listen.
            check = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            check.load_cert_chain(self._cert, self._key, password="")
            if self._client_ca:
                check.load_verify_locations(self._client_ca)
            check_key_type(key)
        except (OSError, ValueError) as error:
            raise ServerError(
                f"cannot use {', '.join(str(path) for path in paths if path)} for TLS, which "
                f"takes PEM files and the certificate's own key with no password: {error}"
            ) from None
        return grpc.ssl_server_certificate_configuration([(key, cert)], client_ca)

    def renewed(self) -> grpc.ServerCertificateConfiguration | None:
        """Return new credentials for a connection, or None to keep the old."""
        try:
            return self.changed()
        except ServerError as error:
            logs.event("tls_failed", "keeping the old keys: {error}", logging.ERROR, error=error)
            return None
