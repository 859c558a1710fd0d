"""Making certificates, and keeping the one that the proxy serves when it is given none."""

import os
import ssl
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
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

_LOOPBACK_HOSTS = (
    x509.DNSName(LOOPBACK_NAMES[0]),
    *(x509.IPAddress(ip_address(each)) for each in LOOPBACK_NAMES[1:]),
)
_KEPT_NAME = "shardwatch"


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == LOOPBACK_NAMES[0]


@dataclass(frozen=True, slots=True)
class KeyFiles:
    certificate: Path
    key: Path


class KeptFiles(KeyFiles):
    """The authority in the state directory. Clients trust it, and see a leaf that it signs."""


@dataclass(frozen=True, slots=True)
class KeyPair:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    def to_pem(self) -> tuple[bytes, bytes]:
        pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
        key = self.key.private_bytes(pem, form, serialization.NoEncryption())
        return self.certificate.public_bytes(pem), key

    def write(self, directory: Path, name: str = "tls") -> KeyFiles:
        files = KeyFiles(directory / f"{name}.crt", directory / f"{name}.key")
        certificate, key = self.to_pem()
        files.key.touch(mode=0o600)
        files.key.write_bytes(key)
        files.certificate.write_bytes(certificate)
        return files


def issue(
    common_name: str,
    *,
    organizations: Sequence[str] = (),
    hosts: Sequence[str] = (),
    issuer: KeyPair | None = None,
    lifetime: timedelta = timedelta(days=3650),
) -> KeyPair:
    """Make a certificate that is also good for loopback. With no issuer it is its own authority."""
    key = ec.generate_private_key(ec.SECP256R1())
    signer = issuer.key if issuer else key
    names = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, each) for each in organizations]
    subject = x509.Name([*names, x509.NameAttribute(NameOID.COMMON_NAME, common_name)])
    now = datetime.now(UTC)
    good_for = dict.fromkeys([*_LOOPBACK_HOSTS, *map(x509.DNSName, hosts)])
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
        .add_extension(x509.SubjectAlternativeName(good_for), critical=False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False
        )
        .sign(signer, hashes.SHA256())
    )
    return KeyPair(certificate, key)


def kept_certificate(state_directory: Path | None) -> KeptFiles:
    """Return the proxy's own authority, making it on first use."""
    default = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "shardwatch"
    directory = (state_directory or default) / "serving"
    files = KeptFiles(directory / "tls.crt", directory / "tls.key")
    try:
        if not directory.exists():
            directory.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=directory.parent) as scratch:
                made = Path(scratch, "serving")
                made.mkdir(mode=0o700)
                issue(_KEPT_NAME).write(made)
                with suppress(OSError):  # Another process was quicker: use its pair.
                    made.rename(directory)
        files.certificate.stat()
    except OSError as problem:
        raise SetupError(
            f"cannot keep a certificate in {directory}: {problem.strerror}; "
            "use --state-dir, or --tls-cert-file and --tls-private-key-file"
        ) from None
    return files


def read_authorities(file: Path) -> bytes:
    """Return a file's certificates to hand to clients, without any key that lies beside them."""
    try:
        certificates = x509.load_pem_x509_certificates(file.read_bytes())
    except OSError as problem:
        raise SetupError(f"cannot read {file}: {problem.strerror}") from None
    except ValueError:
        raise SetupError(f"{file} holds no PEM certificate") from None
    return b"".join(each.public_bytes(serialization.Encoding.PEM) for each in certificates)


def leaf_signed_by(kept_certificate: bytes, kept_key: bytes) -> tuple[bytes, bytes]:
    """Return a PEM pair to serve for the kept one, as rustls refuses an authority as a leaf.

    It is never saved, so the state directory stays as it is and may be read-only. A pair that
    someone has put there in place of ours is served unchanged.
    """
    certificate = x509.load_pem_x509_certificate(kept_certificate)
    key = serialization.load_pem_private_key(kept_key, password=None)
    ours = (x509.BasicConstraints(True, None), x509.SubjectAlternativeName(_LOOPBACK_HOSTS))
    if not (
        isinstance(key, ec.EllipticCurvePrivateKey)
        and key.public_key() == certificate.public_key()
        and certificate.subject.rfc4514_string() == f"CN={_KEPT_NAME}"
        and all(value in [each.value for each in certificate.extensions] for value in ours)
    ):
        return kept_certificate, kept_key
    return issue(f"{_KEPT_NAME} server", issuer=KeyPair(certificate, key)).to_pem()


def load_key_pair(context: ssl.SSLContext, certificate: bytes, key: bytes) -> None:
    """Load PEM data. The `ssl` module reads only from paths, and a key must not touch a disk."""
    with _as_path(certificate) as certificate_path, _as_path(key) as key_path:
        context.load_cert_chain(certificate_path, key_path, password="")


@contextmanager
def _as_path(content: bytes) -> Iterator[str]:
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb"):
        with os.fdopen(writing, "wb") as pipe:
            os.set_blocking(writing, False)  # More than a pipe holds is an error, not a hang.
            pipe.write(content)
        yield f"/dev/fd/{reading}"
