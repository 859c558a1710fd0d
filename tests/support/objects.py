"""Objects for tests to work on."""

import secrets

from hashring import hash_name, shard_range
from proxy.kube.status import ApiError
from tests.support.waiting import eventually

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
RBAC = "/apis/rbac.authorization.k8s.io/v1"
CONTAINERS = [{"name": "main", "image": "registry.example/app"}]


def unique(prefix):
    return f"{prefix}-{secrets.token_hex(4)}"


def merged(base, changes):
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: merged(base.get(key), value) for key, value in changes.items()}


class Collection:
    """The objects of one type in one namespace, written straight to the API server."""

    def __init__(self, api, root, plural, namespace="", template=None):
        self.api, self.root, self.plural, self.namespace = api, root, plural, namespace
        self.template = template or {}
        self.everywhere = f"{root}/{plural}"
        self.path = f"{root}/namespaces/{namespace}/{plural}" if namespace else self.everywhere

    def within(self, namespace):
        return Collection(self.api, self.root, self.plural, namespace, self.template)

    async def create(self, name, labels=None, **parts):
        named = merged(self.template, {"metadata": {"name": name, "labels": labels or {}}})
        return await self.api.create(self.path, merged(named, parts))

    async def patch(self, name, **parts):
        return await self.api.patch(f"{self.path}/{name}", parts)

    async def label(self, name, **labels):
        return await self.patch(name, metadata={"labels": labels})

    async def annotate(self, name, annotations):
        return await self.patch(name, metadata={"annotations": annotations})

    async def touch(self, name):
        return await self.annotate(name, {"touched": secrets.token_hex(4)})

    async def set_status(self, name, **status):
        return await self.api.patch(f"{self.path}/{name}/status", {"status": status})

    async def delete(self, name):
        return await self.api.delete(f"{self.path}/{name}")

    async def items(self, **parameters):
        return (await self.api.get(self.path, **parameters))["items"]

    async def names(self, **parameters):
        return [item["metadata"]["name"] for item in await self.items(**parameters)]


def pods(api, namespace):
    return Collection(api, "/api/v1", "pods", namespace, {"spec": {"containers": CONTAINERS}})


def config_maps(api, namespace):
    return Collection(api, "/api/v1", "configmaps", namespace)


def nodes(api):
    return Collection(api, "/api/v1", "nodes")


def workloads(api, plural, namespace, app="web"):
    template = {"metadata": {"labels": {"app": app}}, "spec": {"containers": CONTAINERS}}
    spec = {"selector": {"matchLabels": {"app": app}}, "template": template}
    return Collection(api, "/apis/apps/v1", plural, namespace, {"spec": spec})


def definition(kind, group, *, properties=None, selectable=(), scope="Namespaced"):
    plural = f"{kind.lower()}s"
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    spec = {"properties": {"spec": anything | {"properties": properties}}} if properties else {}
    served = {
        "name": "v1",
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": anything | spec},
        "selectableFields": [{"jsonPath": path} for path in selectable],
    }
    names = {"kind": kind, "plural": plural}
    return {
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {"group": group, "scope": scope, "names": names, "versions": [served]},
    }


async def define(api, kind, group, namespace, **options):
    """Create a CRD unless it exists, and wait until its watch cache serves."""
    crd = definition(kind, group, **options)
    created = await api.ask(CRDS, method="POST", body=crd)
    assert created.status in (201, 409), created.body
    template = {"apiVersion": f"{group}/v1", "kind": kind}
    found = Collection(
        api, f"/apis/{group}/v1", crd["spec"]["names"]["plural"], namespace, template
    )

    async def served():
        return (await api.ask(found.everywhere, resourceVersion="0")).status == 200

    await eventually(served)
    return found


async def widgets(api, namespace):
    types = {"colour": "string", "size": "integer", "shiny": "boolean"}
    properties = {field: {"type": kind} for field, kind in types.items()}
    selectable = [f".spec.{field}" for field in types]
    return await define(
        api, "Widget", "example.com", namespace, properties=properties, selectable=selectable
    )


async def grant(api, user, *rules, namespace="", kind="User"):
    """Give a user rules of (verbs, resources, more), and wait until the first is in force."""
    scope, role = (f"/namespaces/{namespace}", "Role") if namespace else ("", "ClusterRole")
    metadata = {"name": unique("grant")}
    written = [
        {"apiGroups": [""], "verbs": verbs, "resources": resources} | (more[0] if more else {})
        for verbs, resources, *more in rules
    ]
    await api.create(f"{RBAC}{scope}/{role.lower()}s", {"metadata": metadata, "rules": written})
    binding = {
        "metadata": metadata,
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": role, **metadata},
        "subjects": [{"kind": kind, "name": user}],
    }
    await api.create(f"{RBAC}{scope}/{role.lower()}bindings", binding)
    first = written[0]
    attributes = {
        "namespace": namespace,
        "verb": first["verbs"][0],
        "group": first["apiGroups"][0],
        "resource": first["resources"][0],
        "name": first.get("resourceNames", [""])[0],
    }
    who = {"user": user} if kind == "User" else {"groups": [user]}
    await eventually(lambda: may(api, who, attributes))


async def may(api, who, attributes):
    review = {"spec": who | {"resourceAttributes": attributes}}
    answer = await api.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", review)
    return answer["status"]["allowed"]


async def service_account(api, namespace, name=None):
    """Return the user name and a token of a ServiceAccount, which is made if need be."""
    accounts = f"/api/v1/namespaces/{namespace}/serviceaccounts"
    name = name or unique("account")
    try:
        await api.create(accounts, {"metadata": {"name": name}})
    except ApiError as error:
        assert error.code == 409
    issued = await api.create(f"{accounts}/{name}/token", {"spec": {}})
    return f"system:serviceaccount:{namespace}:{name}", issued["status"]["token"]


def leases(api, namespace):
    return Collection(api, "/apis/coordination.k8s.io/v1", "leases", namespace)


def secrets_in(api, namespace):
    return Collection(api, "/api/v1", "secrets", namespace)


def owned_by(uid):
    reference = {"apiVersion": "v1", "kind": "Pod", "name": "owner", "uid": uid, "controller": True}
    return {"ownerReferences": [reference]}


def name_in_shard(prefix, index, count):
    names = iter(lambda: unique(prefix), None)
    return next(name for name in names if hash_name(name) in shard_range(index, count))


async def namespace_in_shard(api, index, count):
    await api.create_namespace(name := name_in_shard("shard", index, count))
    return name
