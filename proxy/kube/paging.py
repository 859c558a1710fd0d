"""Continue tokens in the API server's own form, so that it and every replica can go on from one.

A token holds no state of a server: only the snapshot's resourceVersion, and the key to start at.
"""

import base64
import posixpath
import re
from dataclasses import dataclass
from typing import Self

import orjson

from proxy.kube.record import object_key

_BASE64 = re.compile(r"[-\w]+", re.ASCII)
_VERSION = "meta.k8s.io/v1"
_SMALLEST_SUFFIX = "\0"
"""A key with this after it is the first that sorts behind that key."""


@dataclass(frozen=True, slots=True)
class ContinueToken:
    rv: int
    last_key: str
    """Of the last object sent. In a LIST of one namespace it is the bare name."""

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Return None for any token that is not of the usual form. The API server can judge it."""
        if not _BASE64.fullmatch(text):
            return None
        try:
            fields = orjson.loads(base64.urlsafe_b64decode(text + "=="))
            version, rv, start = fields["v"], fields["rv"], fields["start"]
        except (ValueError, TypeError, KeyError):
            return None
        if version != _VERSION or type(rv) is not int or type(start) is not str:
            return None
        # The API server's cache writes a slash before the key, and its etcd client does not.
        key = start.removeprefix("/")
        is_clean = posixpath.normpath(f"/prefix/{key}") == f"/prefix/{key}"
        if rv > 0 and is_clean and key.endswith(_SMALLEST_SUFFIX):
            return cls(rv, key.removesuffix(_SMALLEST_SUFFIX))
        return None

    def __str__(self) -> str:
        fields = {"v": _VERSION, "rv": self.rv, "start": f"/{self.last_key}{_SMALLEST_SUFFIX}"}
        return base64.urlsafe_b64encode(orjson.dumps(fields)).rstrip(b"=").decode()


def with_namespace(token: str, namespace: str) -> str:
    """Mend a token from a LIST of all namespaces whose fieldSelector names one of them.

    On the first page kube-apiserver (seen in 1.34) leaves the namespace out of the token's key, and
    for the next page it expects it there. It would then repeat objects, or skip all the rest.
    """
    if (parsed := ContinueToken.parse(token)) and "/" not in parsed.last_key:
        return str(ContinueToken(parsed.rv, object_key(namespace, parsed.last_key)))
    return token
