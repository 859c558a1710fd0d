"""Records and filters for the tests that need no server."""

import json

from proxy.filters.criteria import Criteria, combine
from proxy.filters.parameters import parse_criteria
from proxy.filters.paused import DEFAULT_PAUSE_RULES
from proxy.kube.query import Query
from proxy.kube.resource import Resource
from proxy.kube.selectable import BUILT_IN_FIELDS
from proxy.wire.json_reader import JsonReader
from tests.support.objects import merged

PODS = Resource("", "v1", "pods", "Pod", "PodList", True, selectable=BUILT_IN_FIELDS["pods"])

_READER = JsonReader(PODS)


def pod(name, rv, *, namespace="default", labels=None, **parts):
    metadata = {"name": name, "namespace": namespace, "uid": f"{name}-uid", "labels": labels}
    document = merged({"metadata": metadata | {"resourceVersion": str(rv)}}, parts)
    return _READER.record(json.dumps(document).encode())


def selection(raw_query, namespace="", resource=PODS):
    query = Query(raw_query)
    selectors = Criteria(query.get("labelSelector"), query.get("fieldSelector"))
    return combine(
        [selectors, parse_criteria(query, resource.name)],
        resource=resource,
        namespace=namespace,
        pause_rules=DEFAULT_PAUSE_RULES,
    )
