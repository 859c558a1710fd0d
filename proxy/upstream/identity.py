"""Which of a kubeconfig user's credentials are presented, in client-go's order."""

import base64
import math
import time
from dataclasses import dataclass, field

import msgspec

from proxy.kube.status import SetupError
from proxy.upstream.kubeconfig_model import AuthProvider, User, read_file

_RUN_KUBECTL = "run kubectl once, such as `kubectl get --raw /api`, and it will save a new one"


@dataclass(frozen=True, slots=True)
class Identity:
    authorization: str = field(default="", repr=False)
    key_pair: tuple[bytes, bytes] | None = field(default=None, repr=False)
    """A client certificate and its key, in PEM form."""
    expires: float = math.inf
    """In seconds since the epoch."""


class _Claims(msgspec.Struct):
    exp: float = 0


def check_user(user: User) -> None:
    """Refuse what kubectl refuses, and impersonation."""
    impersonation = {
        "as": user.as_user,
        "as-uid": user.as_uid,
        "as-groups": user.as_groups,
        "as-user-extra": user.as_user_extra,
    }
    if keys := ", ".join(f"`{key}`" for key, value in impersonation.items() if value):
        # The proxy needs those headers itself, to act for callers who have a certificate.
        raise SetupError(f"its user impersonates another; remove {keys}")
    if user.username and (user.token or user.token_file):
        raise SetupError("give `username` or a token, not both")
    if user.exec and user.auth_provider:
        raise SetupError("give `exec` or `auth-provider`, not both")
    if user.auth_provider and user.auth_provider.name != "oidc":
        raise SetupError(
            f"`auth-provider` {user.auth_provider.name!r} is no longer part of kubectl; use an "
            "`exec` plugin, such as gke-gcloud-auth-plugin or kubelogin"
        )


def needs_plugin(user: User) -> bool:
    """Any other credential takes precedence over a plugin, which is then never run."""
    other = user.token or user.token_file or user.username or user.has_certificate
    return bool(user.exec) and not other


def read_identity(user: User) -> Identity:
    """Read the credentials of a user who needs no plugin."""
    key_pair = user.read_key_pair()
    if user.token or user.token_file:
        return Identity(bearer(_token(user)), key_pair)
    if user.username:
        login = base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
        return Identity(f"Basic {login}", key_pair)
    if user.auth_provider:
        token, expires = _id_token(user.auth_provider)
        return Identity(bearer(token), key_pair, expires)
    return Identity("", key_pair)


def bearer(token: str) -> str:
    if not (token := token.strip()).isprintable():
        raise SetupError("the token holds a line break or another character that no header can")
    return token and f"Bearer {token}"


def _token(user: User) -> str:
    """The file wins, as it is the one that rotates. `token` stands in while it cannot be read."""
    if not user.token_file:
        return user.token
    try:
        if token := read_file("tokenFile", user.token_file).decode(errors="replace").strip():
            return token
        raise SetupError(f"tokenFile {user.token_file} is empty")
    except SetupError:
        if user.token:
            return user.token
        raise


def _id_token(provider: AuthProvider) -> tuple[str, float]:
    """The provider is never asked: a refresh token works once, and it is kubectl's to spend."""
    if not (token := provider.config.get("id-token")):
        raise SetupError(f"`auth-provider` has no id-token; {_RUN_KUBECTL}")
    try:
        _, payload, _ = token.split(".")
        claims = base64.urlsafe_b64decode(payload + "==")
        expires = msgspec.json.decode(claims, type=_Claims, strict=False).exp
    except (ValueError, msgspec.DecodeError):
        raise SetupError("the id-token of `auth-provider` is not a JWT") from None
    if expires <= time.time():
        raise SetupError(f"the id-token of `auth-provider` has expired; {_RUN_KUBECTL}")
    return token, expires
