"""Making certificates, and keeping the one that the proxy serves when it is given none."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

from proxy.kube.status import SetupError

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True, slots=True)
class KeyFiles:
    certificate: Path
    key: Path


@dataclass(frozen=True, slots=True)
class KeyPair:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    def write(self, directory: Path, name: str = "tls") -> KeyFiles:
        files = KeyFiles(directory / f"{name}.crt", directory / f"{name}.key")
        pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
        files.key.touch(mode=0o600)
        files.key.write_bytes(self.key.private_bytes(pem, form, serialization.NoEncryption()))
        files.certificate.write_bytes(self.certificate.public_bytes(pem))
        return files


def issue(
    common_name: str,
    *,
    organizations: Sequence[str] = (),
    issuer: KeyPair | None = None,
    lifetime: timedelta = timedelta(days=3650),
) -> KeyPair:
    """Make a certificate that is also good for loopback. With no issuer it is its own authority."""
    key = ec.generate_private_key(ec.SECP256R1())
    signer = issuer.key if issuer else key
    names = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, each) for each in organizations]
    subject = x509.Name([*names, x509.NameAttribute(NameOID.COMMON_NAME, common_name)])
    host, *addresses = LOOPBACK_NAMES
    hosts = [x509.DNSName(host), *(x509.IPAddress(ip_address(each)) for each in addresses)]
    now = datetime.now(UTC)
    usage = x509.KeyUsage(True, False, False, False, False, not issuer, False, False, False)
    certificate = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer.certificate.subject if issuer else subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + lifetime)
        .add_extension(x509.BasicConstraints(ca=not issuer, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False
        )
        .sign(signer, hashes.SHA256())
    )
    return KeyPair(certificate, key)


def kept_certificate(state_directory: Path | None) -> KeyFiles:
    """Return the proxy's own certificate, making it on first use."""
    default = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "shardwatch"
    directory = (state_directory or default) / "serving"
    files = KeyFiles(directory / "tls.crt", directory / "tls.key")
    try:
        if not directory.exists():
            directory.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=directory.parent) as scratch:
                made = Path(scratch, "serving")
                made.mkdir(mode=0o700)
                issue("shardwatch").write(made)
                with suppress(OSError):  # Another process was quicker: use its pair.
                    made.rename(directory)
        files.certificate.stat()
    except OSError as problem:
        raise SetupError(
            f"cannot keep a certificate in {directory}: {problem.strerror}; "
            "use --state-dir, or --tls-cert-file and --tls-private-key-file"
        ) from None
    return files
