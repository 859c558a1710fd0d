"""What a LIST or WATCH asks for, with its own filters and its view's combined."""

from dataclasses import dataclass, replace

from proxy.config.model import Config
from proxy.filters.criteria import Criteria, Selection, combine, join_selectors
from proxy.filters.parameters import own_parameters, parse_criteria
from proxy.kube.fields import name_selector, required_value
from proxy.kube.options import ListOptions, parse_options
from proxy.kube.request import RequestInfo
from proxy.kube.resource import Origin, Resource
from proxy.kube.status import ApiError, bad_request
from proxy.reasons import Reason
from proxy.routes.call import Call
from proxy.routes.supervision import Supervisor
from proxy.routes.websocket import is_websocket_watch
from proxy.upstream.discovery import Discovery


@dataclass(frozen=True, slots=True)
class Read:
    resource: Resource
    options: ListOptions
    selection: Selection
    filtered: bool
    """It has filters that the API server would not apply."""
    supervisor: Supervisor | None = None
    undiscovered: Reason | None = None
    """Why `resource` is only a guess from the path. The API server must say if it exists."""
    of_member: bool = False


async def understand(call: Call, discovery: Discovery, config: Config) -> Read | None:
    """Return None for an unfiltered request that names no resource that the proxy knows."""
    info, query = call.info, call.query
    has_own = bool(own_parameters(query))
    asked = parse_criteria(query, info.resource)
    resource, undiscovered = await find_resource(info, discovery)
    if undiscovered and not (has_own or call.viewpoint):
        return None

    options = parse_options(info, query)
    labels, fields = query.get("labelSelector"), query.get("fieldSelector")
    if info.legacy_watch and info.name:
        fields = join_selectors(fields, name_selector(info.name))
    asked = replace(asked, label_selector=labels, field_selector=fields)
    viewed = Criteria()
    if call.viewpoint and not _names_one_object(call, resource, options):
        viewed = call.viewpoint.criteria(resource)
    selection = combine(
        [asked, viewed],
        resource=resource,
        namespace=info.namespace if resource.namespaced else "",
        pause_rules=(call.viewpoint and call.viewpoint.view.pause_rules) or config.pause_rules,
    )
    filtered = has_own or viewed != Criteria()
    if filtered and "Upgrade" in call.http.headers and not is_websocket_watch(call):
        raise bad_request(
            "a filtered read can be upgraded only if it is a watch with a whole WebSocket "
            "handshake, which has Sec-WebSocket-Key and Sec-WebSocket-Version"
        )
    of_member = bool(call.viewpoint and call.viewpoint.member)
    return Read(
        resource, options, selection, filtered, undiscovered=undiscovered, of_member=of_member
    )


async def find_resource(info: RequestInfo, discovery: Discovery) -> tuple[Resource, Reason | None]:
    """Return the resource, or else a guess at it and why discovery did not give it.

    Discovery may fail, and need not name all that is served, such as each external metric.
    """
    try:
        resource = await discovery.find(info.group, info.version, info.plural)
        if resource and _path_fits(info, resource):
            return resource, None
        reason = Reason.UNKNOWN_RESOURCE
    except ApiError:
        reason = Reason.NO_DISCOVERY
    names = info.group, info.version, info.plural
    guess = Resource(*names, kind="", list_kind="", namespaced=True, origin=Origin.AGGREGATED)
    return guess, reason


def _path_fits(info: RequestInfo, resource: Resource) -> bool:
    """Rights in one namespace must not open a cluster-scoped type through a made-up path."""
    if resource.namespaced:
        return bool(info.namespace) or not (info.legacy_watch and info.name)
    return not info.namespace or (
        info.legacy_watch and resource.name == "namespaces" and info.name == info.namespace
    )


def _names_one_object(call: Call, resource: Resource, options: ListOptions) -> bool:
    namespace = call.info.namespace or required_value(options.fields, "metadata.namespace")
    return bool(options.name and (namespace or not resource.namespaced))
