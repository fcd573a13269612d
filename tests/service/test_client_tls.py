import asyncio

import pytest
import trustme

import bnjax
from bnjax_service import AsyncClient, Client, ServerError, Tls
from bnjax_service.cli.main import main
from bnjax_service.server.lifecycle import serving_in_background
from bnjax_service.server.settings import Settings


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    folder, ours, theirs = tmp_path_factory.mktemp("pem"), trustme.CA(), trustme.CA()
    ours.cert_pem.write_to_path(folder / "ca")
    theirs.cert_pem.write_to_path(folder / "other-ca")
    for name, authority in {"server": ours, "caller": ours, "stranger": theirs}.items():
        identity = authority.issue_cert("127.0.0.1", f"{name}.test")
        identity.cert_chain_pems[0].write_to_path(folder / f"{name}.crt")
        identity.private_key_pem.write_to_path(folder / f"{name}.key")
    return folder


def serving(engines, pem, **options):
    settings = Settings(tls_cert=pem / "server.crt", tls_key=pem / "server.key", **options)
    return serving_in_background({"asia": engines["asia"]}, settings)


def is_served(address, tls):
    with Client(address, tls=tls, retries=0) as client:
        try:
            return client.models() == ["asia"]
        except ServerError:
            return False


def test_the_client_checks_the_server(engines, pem):
    with serving(engines, pem) as address:
        assert is_served(address, Tls(ca=pem / "ca"))
        assert is_served(address, Tls(ca=pem / "ca", server_name="server.test"))
        assert not is_served(address, Tls(ca=pem / "ca", server_name="another.test"))
        assert not is_served(address, Tls(ca=pem / "other-ca"))
        assert not is_served(address, True)
        assert not is_served(address, None)


def test_the_client_never_falls_back_to_plaintext(address, pem):
    with Client(address, tls=True, retries=0) as client, pytest.raises(ServerError):
        client.models()


def test_mutual_tls(engines, pem):
    def as_(name):
        return Tls(ca=pem / "ca", certificate=pem / f"{name}.crt", key=pem / f"{name}.key")

    async def ask(address):
        async with AsyncClient(address, tls=as_("caller")) as client:
            return await (await client.model("asia")).log_evidence({"smoke": "yes"})

    with serving(engines, pem, tls_client_ca=pem / "ca") as address:
        assert asyncio.run(ask(address)) == pytest.approx(-0.6931471805599453)
        query = ["query", "asia", "--server", address, f"--tls-ca={pem}/ca"]
        assert main([*query, f"--tls-cert={pem}/caller.crt", f"--tls-key={pem}/caller.key"]) == 0
        assert not is_served(address, as_("stranger"))
        assert not is_served(address, Tls(ca=pem / "ca"))


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        ({"ca": "missing"}, "missing as PEM certificates: No such file"),
        ({"ca": "server.key"}, "server.key as PEM certificates"),
        ({"certificate": "caller.crt"}, "both a certificate and its key"),
        ({"certificate": "caller.crt", "key": "server.key"}, "mismatch"),
    ],
)
def test_bad_files_are_reported_at_once(pem, files, complaint):
    with pytest.raises(bnjax.InvalidQuery, match=complaint):
        Client(tls=Tls(**{option: pem / name for option, name in files.items()}))
