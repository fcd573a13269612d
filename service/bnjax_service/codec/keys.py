"""Which keys gRPC's TLS can use."""


def check_key_type(key: bytes) -> None:
    """Raise `ValueError` for a PEM private key with which every gRPC handshake would fail."""
    # Only TLS needs this, and it is slow to import.
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric import ec, rsa
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    try:
        loaded = load_pem_private_key(key, None)
    except (TypeError, UnsupportedAlgorithm) as error:
        raise ValueError(error) from None
    kind = type(loaded).__name__.removesuffix("PrivateKey")
    if isinstance(loaded, ec.EllipticCurvePrivateKey):
        kind = loaded.curve.name
    if not isinstance(loaded, rsa.RSAPrivateKey) and kind not in ("secp256r1", "secp384r1"):
        raise ValueError(f"the key is {kind}, and gRPC takes only RSA, P-256 and P-384")
