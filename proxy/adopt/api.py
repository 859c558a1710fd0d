"""The Kubernetes API, through kubernetes-asyncio, with the credentials that shardwatch loads.

Objects that are only read come as the library's models. Objects that are written back stay JSON,
because a model drops the fields that are newer than the library.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any
from urllib.parse import urlencode

import orjson
from kubernetes_asyncio import client as k8s
from kubernetes_asyncio.client.rest import RESTResponse
from multidict import CIMultiDict

from proxy.adopt.edits import Object, for_git
from proxy.kube.media import JSON
from proxy.kube.status import ApiError
from proxy.upstream.client import (
    LIST_SECONDS,
    Client,
    breaks_as_unreachable,
    client_for_a_command,
    failure,
)
from proxy.upstream.credentials import Credentials

FIELD_MANAGER = "shardwatch"
"""The API server names the manager of a field after the User-Agent that changed it."""
RBAC = "rbac.authorization.k8s.io"
VERSIONS = {
    "Service": "v1",
    "ControllerRevision": "apps/v1",
    "Deployment": "apps/v1",
    "ReplicaSet": "apps/v1",
    "StatefulSet": "apps/v1",
    "Lease": "coordination.k8s.io/v1",
    "CustomResourceDefinition": "apiextensions.k8s.io/v1",
    "MutatingWebhookConfiguration": "admissionregistration.k8s.io/v1",
    "ValidatingWebhookConfiguration": "admissionregistration.k8s.io/v1",
    **dict.fromkeys(("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"), f"{RBAC}/v1"),
}

_ATTEMPTS = 10


class Api(k8s.ApiClient):
    def __init__(self, connections: Client) -> None:
        settings = k8s.Configuration()
        settings.host = ""
        settings.client_side_validation = False  # Servers omit some fields that it would require.
        k8s.Configuration.set_default(settings)  # The models read the default configuration.
        super().__init__(settings)
        self.user_agent = FIELD_MANAGER
        self._connections = connections
        self.core = k8s.CoreV1Api(self)
        self.rbac = k8s.RbacAuthorizationV1Api(self)
        self.coordination = k8s.CoordinationV1Api(self)

    async def request(self, method: str, url: str, *_: Any, **parts: Any) -> RESTResponse:
        """Every call of the library ends here. Anything but success raises ApiError."""
        target = f"{url}?{urlencode(parts['query_params'] or ())}"
        headers = CIMultiDict(parts["headers"] | {"Accept": JSON, "Content-Type": JSON})
        body = orjson.dumps(parts["body"]) if parts["body"] else None
        with breaks_as_unreachable():
            async with (
                asyncio.timeout(LIST_SECONDS),
                await self._connections.send(method, target, headers, body, as_proxy=True) as reply,
            ):
                if reply.status >= 300:
                    raise await failure(reply)
                return RESTResponse(reply, await reply.read())

    async def ask(self, method: str, path: str, body: object = None, **query: object) -> Object:
        reply = await self.call_api(
            path, method, query_params=list(query.items()), body=body, _preload_content=False
        )
        found: Object = orjson.loads(reply.data)
        return found

    async def find(self, kind: str, namespace: str = "", **query: str) -> list[Object]:
        listed = await self.ask("GET", _collection(kind, namespace), **query)
        return [{"apiVersion": VERSIONS[kind], "kind": kind} | each for each in listed["items"]]

    async def read(self, like: Object) -> Object | None:
        """Read the object that has this one's kind, namespace and name."""
        with if_it_exists():
            return {"apiVersion": VERSIONS[like["kind"]]} | await self.ask("GET", _path(like))
        return None

    async def create(self, new: Object) -> None:
        await self.ask("POST", _path(new).rpartition("/")[0], new)

    async def edit(self, like: Object, change: Callable[[Object], Object], **query: str) -> bool:
        """Change an object by compare-and-swap, if it exists. Return whether it changed."""
        attempts = 0
        while live := await self.read(like):
            try:
                return for_git(
                    await self.ask("PUT", _path(live), change(live), **query)
                ) != for_git(live)
            except ApiError as error:
                if error.code != 409 or (attempts := attempts + 1) == _ATTEMPTS:
                    raise
        return False

    async def delete(self, like: Object) -> None:
        with if_it_exists():
            await self.ask("DELETE", _path(like))


@contextmanager
def if_it_exists() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.code != 404:
            raise


@asynccontextmanager
async def connect(credentials: Credentials) -> AsyncIterator[Api]:
    async with client_for_a_command(credentials) as connections, Api(connections) as api:
        yield api


def stub(kind: str, name: str, namespace: str = "") -> Object:
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": VERSIONS[kind], "kind": kind, "metadata": metadata}


def title(manifest: Object) -> str:
    metadata = manifest["metadata"]
    return f"{manifest['kind']} " + f"{metadata.get('namespace', '')}/{metadata['name']}".strip("/")


def _collection(kind: str, namespace: str) -> str:
    root = "/api/v1" if VERSIONS[kind] == "v1" else f"/apis/{VERSIONS[kind]}"
    return f"{root}{namespace and f'/namespaces/{namespace}'}/{kind.lower()}s"


def _path(manifest: Object) -> str:
    metadata = manifest["metadata"]
    return f"{_collection(manifest['kind'], metadata.get('namespace', ''))}/{metadata['name']}"
