"""Changing what a request asks for."""

from collections.abc import Mapping
from dataclasses import replace
from urllib.parse import urlencode

from proxy.kube.fields import name_selector, parse_fields, required_value
from proxy.kube.query import Query
from proxy.kube.request import parse_request
from proxy.leases.elections import LEASES
from proxy.leases.seat import Seat
from proxy.routes.call import Call
from proxy.routes.read import Read


def redirected(call: Call, path: str, parameters: Mapping[str, str] = {}) -> Call:
    """The same request for another path, with some parameters replaced or, if empty, removed."""
    given = [(name, value) for name, value in parameters.items() if value]
    kept = [each for each in call.raw_query.split("&") if each and not _sets_any(each, parameters)]
    raw_query = "&".join([*kept, urlencode(given)] if given else kept)
    query = Query(raw_query)
    info = parse_request(call.http.method, path, query)
    return replace(call, path=path, raw_query=raw_query, query=query, info=info)


def not_older_than(rv: int, call: Call, read: Read) -> tuple[Call, Read]:
    """Make a read that would accept an older snapshot get one at this RV or later."""
    options = read.options
    fixed = options.exact or options.continued or (options.watch and not options.initial_events)
    if fixed or options.rv is None or options.rv >= rv:
        return call, read
    # The API server is asked for a consistent read instead. Its cache of a quiet type may never
    # reach that RV, and it would take a watch's RV for a place to resume from.
    wanted = {"resourceVersion": ""}
    if not options.watch:
        wanted |= {"resourceVersionMatch": "", "limit": str(options.limit or "")}
    return redirected(call, call.path, wanted), replace(read, options=replace(options, rv=rv))


def renamed_read(call: Call, seat: Seat) -> Call:
    """Point a LIST or WATCH of one Lease at the seat's copy, which is what a GET shows."""
    info = call.info
    if info.resource != LEASES or not info.name:
        return call
    try:
        fields = parse_fields(selector := call.query.get("fieldSelector"))
    except ValueError:
        return call
    namespace = info.namespace or required_value(fields, "metadata.namespace")
    if not (original := seat.original_of(namespace, info.name)):
        return call
    copy = seat.copy_name(original)
    spellings = (f"metadata.name={original}", f"metadata.name=={original}")
    terms = [name_selector(copy) if term in spellings else term for term in selector.split(",")]
    return redirected(
        call,
        path_of(call, copy) if info.legacy_watch else call.path,
        {"fieldSelector": ",".join(terms)},
    )


def path_of(call: Call, name: str) -> str:
    return f"{call.path.rstrip('/').rpartition('/')[0]}/{name}"


def _sets_any(raw_pair: str, names: Mapping[str, str]) -> bool:
    return any(name in names for name, _ in Query(raw_pair).pairs)
