"""What a request presents to prove who sent it, read without asking anyone."""

import base64
import hashlib
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property, lru_cache

import msgspec
from cryptography import x509
from cryptography.x509.oid import NameOID
from multidict import MultiMapping

from proxy.kube.names import ACCOUNT_PREFIX
from proxy.kube.status import forbidden, unauthorized

_TOKEN_SUBPROTOCOL = "base64url.bearer.authorization.k8s.io."


class User(msgspec.Struct, frozen=True, cache_hash=True):
    name: str
    groups: tuple[str, ...]
    uid: str = ""
    extra: tuple[tuple[str, tuple[str, ...]], ...] = ()
    through_gateway: bool = False
    """Only a gateway in front of the API server knows the token, and it may have its own rules."""

    @property
    def tenant(self) -> str:
        """Whom a limit counts. Whoever can make one ServiceAccount in a namespace can make many."""
        is_account = self.name.startswith(ACCOUNT_PREFIX)
        return self.name.rpartition(":")[0] + ":*" if is_account else self.name


ANONYMOUS = User("system:anonymous", ("system:unauthenticated",))


@dataclass(frozen=True)
class Caller:
    token: str = field(default="", repr=False)
    certified: User | None = None
    """The subject of a verified client certificate, which outranks a token."""
    impersonating: bool = False

    @property
    def anonymous(self) -> bool:
        return not (self.token or self.certified)

    @cached_property
    def may_be_a_pod(self) -> bool:
        """Whether the token mentions a Pod. That proves nothing, but spares others a review."""
        with suppress(ValueError, IndexError):
            return b'"pod"' in base64.urlsafe_b64decode(self.token.split(".")[1] + "==")
        return False

    @cached_property
    def digest(self) -> bytes:
        """What is remembered in place of the token."""
        return hashlib.sha256(self.token.encode()).digest()


class Identifier:
    """Identifies the requests of one connection, which nearly always come from one caller."""

    __slots__ = ("_certificate", "_last", "_presented")

    def __init__(self, certificate: bytes | None) -> None:
        """`certificate` is in DER, and the TLS handshake has verified it."""
        self._certificate = certificate
        self._presented: tuple[str, bool] | None = None

    def identify(self, headers: MultiMapping[str]) -> Caller:
        impersonating = "\nimpersonate-" in "\n" + "\n".join(headers).lower()
        presented = headers.get("Authorization", ""), impersonating
        if self._certificate or "Upgrade" in headers:
            return _identify(headers, self._certificate, impersonating=impersonating)
        if presented != self._presented:
            self._last = _identify(headers, None, impersonating=impersonating)
            self._presented = presented
        return self._last


def _identify(
    headers: MultiMapping[str], certificate: bytes | None, *, impersonating: bool
) -> Caller:
    scheme, token, *_ = [*headers.get("Authorization", "").strip().split(" "), ""]
    token = token if scheme.lower() == "bearer" else ""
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
    token = token or _subprotocol_token(headers)
    if certificate and not token:
        raise unauthorized()
    if not (token.isascii() and token.isprintable()):
        raise unauthorized()
    return Caller(token, impersonating=impersonating)


def subprotocols(headers: MultiMapping[str]) -> list[str]:
    """Return the WebSocket subprotocols on offer, but for any that holds a token."""
    return [each for each in _offered(headers) if _TOKEN_SUBPROTOCOL not in each]


def _offered(headers: MultiMapping[str]) -> list[str]:
    listed = ",".join(headers.getall("Sec-WebSocket-Protocol", [])).split(",")
    return [each.strip() for each in listed if each.strip()]


def _subprotocol_token(headers: MultiMapping[str]) -> str:
    """A browser can set no header on a WebSocket, so the API server also takes a token there."""
    upgrading = "upgrade" in headers.get("Connection", "").lower()
    if not (upgrading and headers.get("Upgrade", "").lower() == "websocket"):
        return ""
    offered = _offered(headers)
    if not (tokens := [each for each in offered if each.startswith(_TOKEN_SUBPROTOCOL)]):
        return ""
    # The server must name one of the subprotocols in its answer, and that cannot be the token.
    if len(tokens) > 1 or len(offered) == 1:
        raise unauthorized()
    encoded = tokens[0].removeprefix(_TOKEN_SUBPROTOCOL)
    try:
        return base64.b64decode(encoded + "=" * (-len(encoded) % 4), b"-_", validate=True).decode()
    except ValueError:
        raise unauthorized() from None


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
