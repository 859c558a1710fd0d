"""What a LIST or WATCH asks for, with its own filters and its view's combined."""

from dataclasses import dataclass, replace

from proxy.config.model import Config
from proxy.filters.criteria import Criteria, Selection, combine, join_selectors
from proxy.filters.parameters import own_parameters, parse_criteria
from proxy.kube.fields import name_selector, required_value
from proxy.kube.options import ListOptions, parse_options
from proxy.kube.resource import Resource
from proxy.kube.status import ApiError, bad_request, not_found
from proxy.routes.call import Call
from proxy.routes.steering import Supervisor
from proxy.upstream.discovery import Discovery


@dataclass(frozen=True, slots=True)
class Read:
    resource: Resource
    options: ListOptions
    selection: Selection
    filtered: bool
    """It has filters that the API server would not apply."""
    supervisor: Supervisor | None = None


async def understand(call: Call, discovery: Discovery, config: Config) -> Read | None:
    """Return None for an unfiltered request that names no resource that the proxy knows."""
    info, query = call.info, call.query
    has_own = bool(own_parameters(query))
    asked = parse_criteria(query, info.resource)
    try:
        resource = await discovery.find(info.group, info.version, info.plural)
    except ApiError:
        if has_own or call.viewpoint:
            raise
        return None
    if not resource or not _path_fits(call, resource):
        if has_own or call.viewpoint:
            raise not_found()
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
        pause_rules=config.pause_rules,
    )
    filtered = has_own or viewed != Criteria()
    if filtered and "Upgrade" in call.http.headers:
        raise bad_request("shardwatch does not filter a WebSocket; watch over plain HTTP")
    return Read(resource, options, selection, filtered)


def _path_fits(call: Call, resource: Resource) -> bool:
    """Rights in one namespace must not open a cluster-scoped type through a made-up path."""
    info = call.info
    if resource.namespaced:
        return bool(info.namespace) or not (info.legacy_watch and info.name)
    return not info.namespace or (
        info.legacy_watch and resource.name == "namespaces" and info.name == info.namespace
    )


def _names_one_object(call: Call, resource: Resource, options: ListOptions) -> bool:
    namespace = call.info.namespace or required_value(options.fields, "metadata.namespace")
    return bool(options.name and (namespace or not resource.namespaced))
