"""What a request asks for, derived from its method and URL as the API server derives it.

Authorization rests on these attributes, so a difference from the API server is a security bug.
"""

from contextlib import suppress
from urllib.parse import unquote

import msgspec

from proxy.kube.fields import parse_fields, required_value
from proxy.kube.query import Query
from proxy.kube.resource import qualified_name

_VERBS = {
    "GET": "get",
    "HEAD": "get",
    "POST": "create",
    "PUT": "update",
    "PATCH": "patch",
    "DELETE": "delete",
}
_NAMESPACE_SUBRESOURCES = ("status", "finalize")
_LONGEST_NAME = 253
_DOTS = (".", "..")


class RequestInfo(msgspec.Struct, frozen=True):
    method: str
    verb: str
    group: str = ""
    version: str = ""
    plural: str = ""
    """Empty for a request that is not for a resource, such as discovery."""
    namespace: str = ""
    name: str = ""
    subresource: str = ""
    legacy_watch: bool = False
    label_selector: str = ""
    field_selector: str = ""
    """The selectors that an authorizer sees: none on a legacy watch path."""
    canonical: bool = True
    """False where empty or dot segments leave the path open to more than one reading, or where
    no resource or namespace could have so long a name. Only the API server answers such a path."""

    @property
    def resource(self) -> str:
        return qualified_name(self.plural, self.group)

    @property
    def is_proxied(self) -> bool:
        """The API server passes it to a Pod, Service or Node, to which its query belongs."""
        return self.canonical and self.subresource == "proxy"

    @property
    def is_vital(self) -> bool:
        """A controller that cannot read and write its Lease stops leading."""
        return self.plural == "leases" and bool(self.name or self.verb == "create")

    @property
    def spans_objects(self) -> bool:
        """Whether it can reach several objects. The metrics APIs take the name `*` for all."""
        return self.verb in ("list", "watch", "deletecollection") or self.name == "*"

    @property
    def reads_collection(self) -> bool:
        return self.method == "GET" and self.verb in ("list", "watch") and not self.subresource


def parse_request(method: str, raw_path: str, query: Query) -> RequestInfo:
    parts = unquote(raw_path).strip("/").split("/")
    # What follows a subresource, such as the path of a proxied Pod, is not ours to judge.
    canonical = raw_path == "/" or not (
        raw_path.startswith("//") or "" in parts[:8] or "." in parts or ".." in parts
    )
    match parts:
        case ["api", version, *rest] if rest:
            group = ""
        case ["apis", group, version, *rest] if rest:
            pass
        case _:
            return RequestInfo(method, method.lower(), canonical=canonical)

    verb = _VERBS.get(method, "")
    if verb_in_path := rest[0] in ("watch", "proxy") and len(rest) > 1:
        verb, *rest = rest
    namespace = ""
    if rest[0] == "namespaces" and len(rest) > 1:
        namespace = rest[1]
        if len(rest) > 2 and rest[2] not in _NAMESPACE_SUBRESOURCES:
            rest = rest[2:]
    plural, name, subresource = [*rest, "", ""][:3]

    canonical = canonical and max(map(len, (group, version, plural, namespace))) <= _LONGEST_NAME
    label_selector = field_selector = ""
    if not name and verb == "get":
        verb = "watch" if query.flag("watch") else "list"
        label_selector, field_selector = query.get("labelSelector"), query.get("fieldSelector")
        name = _selected_name(field_selector)
    elif not name and verb == "delete":
        verb = "deletecollection"
    return RequestInfo(
        method=method,
        verb=verb,
        group=group,
        version=version,
        plural=plural,
        namespace=namespace,
        name=name,
        subresource=subresource,
        legacy_watch=verb_in_path and verb == "watch",
        label_selector=label_selector,
        field_selector=field_selector,
        canonical=canonical,
    )


def _selected_name(field_selector: str) -> str:
    with suppress(ValueError):
        name = required_value(parse_fields(field_selector), "metadata.name")
        if name not in _DOTS and "/" not in name and "%" not in name:
            return name
    return ""
