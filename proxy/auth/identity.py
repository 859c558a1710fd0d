"""What a request presents to prove who sent it, read without asking anyone."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache

from cryptography import x509
from cryptography.x509.oid import NameOID
from multidict import MultiMapping

from proxy.kube.status import forbidden, unauthorized


@dataclass(frozen=True, slots=True)
class User:
    name: str
    groups: tuple[str, ...]
    uid: str = ""
    extra: tuple[tuple[str, tuple[str, ...]], ...] = ()
    through_gateway: bool = False
    """Only a gateway in front of the API server knows the token, and it may have its own rules."""


ANONYMOUS = User("system:anonymous", ("system:unauthenticated",))


@dataclass(frozen=True, slots=True)
class Caller:
    token: str = field(default="", repr=False)
    certified: User | None = None
    """The subject of a verified client certificate, which outranks a token."""
    impersonating: bool = False

    @property
    def anonymous(self) -> bool:
        return not (self.token or self.certified)


def identify(headers: MultiMapping[str], certificate: bytes | None) -> Caller:
    """`certificate` is in DER, and the TLS handshake has verified it."""
    scheme, token, *_ = [*headers.get("Authorization", "").strip().split(" "), ""]
    token = token if scheme.lower() == "bearer" else ""
    impersonating = any(name.lower().startswith("impersonate-") for name in headers)
    if certificate:
        user, expiry = _subject(certificate)
        # A connection can outlive its certificate.
        if user and datetime.now(UTC) <= expiry:
            if impersonating:
                raise forbidden(
                    "shardwatch forwards a client certificate by impersonating its user, so it "
                    "cannot also impersonate another; use a token with --as"
                )
            return Caller(certified=user)
        if not token:
            raise unauthorized()
    if not (token.isascii() and token.isprintable()):
        raise unauthorized()
    return Caller(token, impersonating=impersonating)


@lru_cache(maxsize=8192)
def _subject(der: bytes) -> tuple[User | None, datetime]:
    certificate = x509.load_der_x509_certificate(der)
    names, groups = (
        [str(each.value) for each in certificate.subject.get_attributes_for_oid(oid)]
        for oid in (NameOID.COMMON_NAME, NameOID.ORGANIZATION_NAME)
    )
    # A header would lose blanks around a name, and so turn it into another.
    fit_for_headers = all(t and t == t.strip() and t.isprintable() for t in names + groups)
    if not names or not fit_for_headers:
        return None, certificate.not_valid_after_utc
    if names[-1] != ANONYMOUS.name and not {"system:authenticated", *ANONYMOUS.groups} & {*groups}:
        groups.append("system:authenticated")
    return User(names[-1], tuple(groups)), certificate.not_valid_after_utc
