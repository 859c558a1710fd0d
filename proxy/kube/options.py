"""Kubernetes' own parameters of LIST and WATCH, defaulted and validated as the API server does."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from proxy.kube.fields import FieldRequirement, parse_fields, required_value
from proxy.kube.labels import LabelTerm, parse_labels
from proxy.kube.paging import ContinueToken
from proxy.kube.query import Query, parse_int64
from proxy.kube.request import RequestInfo
from proxy.kube.status import ApiError, bad_parameter, bad_request

T = TypeVar("T")

_PLAIN_VERSION = re.compile(r"0|[1-9][0-9]*")


@dataclass(frozen=True, slots=True)
class ListOptions:
    watch: bool
    labels: tuple[LabelTerm, ...] = ()
    fields: tuple[FieldRequirement, ...] = ()
    rv: int | None = None
    """None asks for a consistent read, and 0 for any."""
    opaque_version: bool = False
    """No revision of etcd is written so. Only the API server can judge it."""
    exact: bool = False
    limit: int = 0
    continued: bool = False
    token: ContinueToken | None = None
    """The continue token, if the proxy can go on from it."""
    timeout: int = 0
    bookmarks: bool = False
    initial_events: bool = False
    end_bookmark: bool = False
    """The initial events end with an annotated bookmark."""

    @property
    def name(self) -> str:
        return required_value(self.fields, "metadata.name")


def parse_options(info: RequestInfo, query: Query) -> ListOptions:
    labels, fields = parse_selectors(query)
    limit, timeout = query.integer("limit"), query.integer("timeoutSeconds")
    if causes := list(_forbidden_combinations(query)):
        raise _invalid(causes)
    if info.legacy_watch and info.name:
        if fields and required_value(fields, "metadata.name") != info.name:
            raise bad_request("fieldSelector metadata.name doesn't match requested name")
        fields = fields or (FieldRequirement("metadata.name", info.name),)

    version, match = query.get("resourceVersion"), query.get("resourceVersionMatch")
    rv = parse_int64(version) if _PLAIN_VERSION.fullmatch(version) else None
    watch, token = info.verb == "watch", query.get("continue")
    initial = query.flag("sendInitialEvents") if "sendInitialEvents" in query else not rv
    bookmarks = query.flag("allowWatchBookmarks")
    return ListOptions(
        watch=watch,
        labels=labels,
        fields=fields,
        rv=rv,
        opaque_version=bool(version) and rv is None,
        exact=not watch and (match == "Exact" or bool(rv and limit > 0 and not match)),
        limit=0 if watch or (rv == 0 and not token) else max(limit, 0),
        continued=bool(token),
        token=ContinueToken.parse(token) if token and not (watch or rv) else None,
        timeout=timeout,
        bookmarks=bookmarks,
        initial_events=watch and initial,
        end_bookmark=initial and bookmarks and query.flag("watch"),
    )


def parse_selectors(query: Query) -> tuple[tuple[LabelTerm, ...], tuple[FieldRequirement, ...]]:
    return (
        parse_parameter(query, "labelSelector", parse_labels, "app=web,tier in (a,b)"),
        parse_parameter(query, "fieldSelector", parse_fields, "metadata.name=web"),
    )


def parse_parameter(query: Query, name: str, parse: Callable[[str], T], example: str) -> T:
    try:
        return parse(query.get(name))
    except ValueError as problem:
        raise bad_parameter(name, problem, example) from None


def _forbidden_combinations(query: Query) -> Iterator[tuple[str, str, str]]:
    """Yield the field, the cause's reason and its message, in the API server's words."""
    version, match = query.get("resourceVersion"), query.get("resourceVersionMatch")
    streaming = "sendInitialEvents" in query

    def refuse(why: str, field: str = "resourceVersionMatch") -> tuple[str, str, str]:
        return field, "FieldValueForbidden", f"Forbidden: {why}"

    def unsupported(choices: str) -> tuple[str, str, str]:
        message = f'Unsupported value: "{match}": supported values: {choices}'
        return "resourceVersionMatch", "FieldValueNotSupported", message

    while_paging = refuse("resourceVersionMatch is forbidden when continue is provided")
    if query.flag("watch"):
        if streaming and match != "NotOlderThan":
            yield refuse("sendInitialEvents requires setting resourceVersionMatch to NotOlderThan")
        if match and not streaming:
            yield refuse(
                "resourceVersionMatch is forbidden for watch unless sendInitialEvents is provided"
            )
        if match not in ("", "NotOlderThan"):
            yield unsupported('"NotOlderThan"')
        if match and query.get("continue"):
            yield while_paging
        return
    if match and not version:
        yield refuse("resourceVersionMatch is forbidden unless resourceVersion is provided")
    if match and query.get("continue"):
        yield while_paging
    if match not in ("", "Exact", "NotOlderThan"):
        yield unsupported('"Exact", "NotOlderThan", ""')
    if match == "Exact" and version == "0":
        yield refuse('resourceVersionMatch "exact" is forbidden for resourceVersion "0"')
    if streaming:
        yield refuse("sendInitialEvents is forbidden for list", "sendInitialEvents")


def _invalid(causes: list[tuple[str, str, str]]) -> ApiError:
    listed = ", ".join(f"{field}: {message}" for field, _, message in causes)
    summary = listed if len(causes) == 1 else f"[{listed}]"
    details = {
        "group": "meta.k8s.io",
        "kind": "ListOptions",
        "causes": [{"reason": r, "message": m, "field": f} for f, r, m in causes],
    }
    return ApiError(422, "Invalid", f'ListOptions.meta.k8s.io "" is invalid: {summary}', details)
