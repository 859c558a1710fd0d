"""Finding out what a resource type is, and whether the API server itself serves it.

These requests are made in the proxy's name. Only a 404 means that a type does not exist. After any
other failure, the type's last description is used for a while. With none, the caller gets a 503.
"""

import asyncio
from collections.abc import Hashable, MutableMapping
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

import msgspec
from cachetools import TTLCache

from proxy.kube.labels import is_subdomain
from proxy.kube.media import JSON
from proxy.kube.resource import Origin, Resource, api_root, qualified_name
from proxy.kube.selectable import BUILT_IN_FIELDS, SelectableField
from proxy.kube.status import ApiError, unavailable
from proxy.upstream.client import QUICK_SECONDS, Client
from proxy.upstream.memo import Memo
from proxy.upstream.reading import PAGE_SIZE, count_objects

T = TypeVar("T")

_LIFETIME = 10
_DOUBTFUL_LIFETIME = 1
"""For a type whose CRD the proxy was refused, as the right may be granted at any moment."""
_AS_METADATA = f"{JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1,{JSON}"
_LAST_KNOWN_SECONDS = 300
_COUNT_SECONDS = 60
_DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
_BUILT_IN_GROUPS = frozenset(
    ["", "apps", "autoscaling", "batch", "policy", "rbac.authorization.k8s.io"]
    + [f"{name}.apiserver.k8s.io" for name in ("flowcontrol", "internal")]
    + [
        f"{name}.k8s.io"
        for name in (
            *("admissionregistration", "apiextensions", "apiregistration", "authentication"),
            *("authorization", "certificates", "coordination", "discovery", "events"),
            *("networking", "node", "resource", "scheduling", "storage", "storagemigration"),
        )
    ]
)


class _Listed(msgspec.Struct):
    name: str
    kind: str
    namespaced: bool
    verbs: list[str] | None = None


class _ResourceList(msgspec.Struct):
    resources: list[_Listed] | None = None


class _Selectable(msgspec.Struct, rename="camel"):
    json_path: str


class _Version(msgspec.Struct, rename="camel"):
    name: str = ""
    version: str = ""
    served: bool = True
    selectable_fields: list[_Selectable] = []


class _Group(msgspec.Struct):
    name: str
    versions: list[_Version]


class _GroupList(msgspec.Struct):
    groups: list[_Group]


class _Names(msgspec.Struct, rename="camel"):
    kind: str
    list_kind: str


class _DefinitionSpec(msgspec.Struct):
    scope: str
    names: _Names
    versions: list[_Version]


class _Revision(msgspec.Struct):
    uid: str
    generation: int

    def __str__(self) -> str:
        return f"{self.uid}/{self.generation}"


class _DefinitionMetadata(msgspec.Struct):
    metadata: _Revision


class _Definition(_DefinitionMetadata):
    spec: _DefinitionSpec


class Discovery:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._memo = Memo[Resource | None](lifetime=_lifetime)
        self._revisions = Memo[str](lifetime=lambda _: 0)
        self._counts = Memo[int | None](lifetime=lambda _: _COUNT_SECONDS)
        self._last_known: MutableMapping[Hashable, Resource] = TTLCache(4096, _LAST_KNOWN_SECONDS)

    async def find(self, group: str, version: str, plural: str) -> Resource | None:
        """Return None if the API server does not name this type, and raise if it did not say."""
        # A dot in the plural would give one CRD two spellings, whose feeds would stop each other.
        if "." in plural or not all(map(is_subdomain, (qualified_name(plural, group), version))):
            return None
        key = group, version, plural
        return await self._memo.get(key, lambda: self._look_up_or_recall(*key))

    async def find_by_name(self, name: str) -> Resource | None:
        """Find a type, such as `jobs.batch`, in the most preferred version that has it."""
        plural, _, group = name.partition(".")
        listed = (await self._client.fetch(f"/apis/{group}", _Group)).versions if group else None
        for version in [each.version for each in listed] if listed else ["v1"]:
            if found := await self.find(group, version, plural):
                return found
        return None

    async def find_again(self, resource: Resource) -> Resource | None:
        key = resource.group, resource.version, resource.plural
        self._memo.forget(key)
        return await self.find(*key)

    async def forget_if_redefined(self, group: str, version: str, plural: str) -> None:
        """Make sure that the next `find` describes the CRD that exists now.

        Call it before filtering by what `find` returns: a CRD can be deleted and created again
        with another scope, and a view hides objects by scope. It costs one small request.
        """
        known = self._memo.peek(key := (group, version, plural))
        if known and known.origin is not Origin.BUILT_IN:
            with suppress(ApiError, TimeoutError, msgspec.DecodeError):
                current = await self._revisions.get(key, lambda: self._revision_of(known.name))
                if current != known.definition:
                    self._memo.forget(key)

    async def is_large(self, resource: Resource) -> bool:
        """Whether the type had more than one page of objects, within the last minute."""
        count = await self._counts.get(resource, lambda: count_objects(self._client, resource, {}))
        return count is None or count > PAGE_SIZE

    async def names(self) -> set[str]:
        """Name every resource in the cluster, except in groups that do not answer."""
        groups = (await self._client.fetch("/apis", _GroupList)).groups
        versions = [("", "v1"), *((g.name, v.version) for g in groups for v in g.versions)]

        async def names_in(group: str, version: str) -> set[str]:
            with suppress(ApiError):
                listed = await self._listed(group, version)
                return {qualified_name(each.name, group) for each in listed if "/" not in each.name}
            return set()

        return set().union(*await asyncio.gather(*(names_in(*each) for each in versions)))

    async def _revision_of(self, name: str) -> str:
        """Return a CRD's current `Resource.definition`, or "" if there is no such CRD."""
        # At RV 0 the API server answers from the cache that also decides how it serves the type.
        asking = self._client.open(
            f"{_DEFINITIONS}/{name}", {"resourceVersion": 0}, accept=_AS_METADATA
        )
        try:
            async with asyncio.timeout(QUICK_SECONDS), asking as reply:
                body = await reply.read()
        except ApiError as error:
            if error.code != 404:
                raise
            return ""
        return str(msgspec.json.decode(body, type=_DefinitionMetadata).metadata)

    async def _look_up_or_recall(self, group: str, version: str, plural: str) -> Resource | None:
        key = group, version, plural
        try:
            found = await self._look_up(*key)
        except ApiError as error:
            if key in self._last_known:
                return self._last_known[key]
            name = qualified_name(plural, group)
            raise unavailable(f"shardwatch cannot find out what {name} is: {error}") from error
        if not found:
            self._last_known.pop(key, None)
        elif found.definition_refused:
            known = self._last_known.get(key, found)
            return known if known.namespaced == found.namespaced else found
        else:
            self._last_known[key] = found
        return found

    async def _look_up(self, group: str, version: str, plural: str) -> Resource | None:
        if group in _BUILT_IN_GROUPS:
            return await self._from_listing(group, version, plural, Origin.BUILT_IN)
        # The definition comes first: discovery lags it, and lacks its selectable fields.
        path, refused = f"{_DEFINITIONS}/{qualified_name(plural, group)}", False
        try:
            if crd := await self._if_it_exists(path, _Definition):
                return _custom_resource(crd, group, version, plural)
        except ApiError as error:
            if not (refused := error.code == 403):
                raise
        found = await self._from_listing(group, version, plural, Origin.AGGREGATED)
        return found and replace(found, definition_refused=refused)

    async def _from_listing(
        self, group: str, version: str, plural: str, origin: Origin
    ) -> Resource | None:
        for listed in await self._listed(group, version):
            if listed.name == plural:
                return Resource(
                    group=group,
                    version=version,
                    plural=plural,
                    kind=listed.kind,
                    list_kind=f"{listed.kind}List",
                    namespaced=listed.namespaced,
                    origin=origin,
                    watchable={"list", "watch"} <= set(listed.verbs or ()),
                    selectable=BUILT_IN_FIELDS.get(qualified_name(plural, group), ()),
                )
        return None

    async def _listed(self, group: str, version: str) -> list[_Listed]:
        listing = await self._if_it_exists(api_root(group, version), _ResourceList)
        return (listing and listing.resources) or []

    async def _if_it_exists(self, path: str, reply_type: type[T]) -> T | None:
        try:
            return await self._client.fetch(path, reply_type)
        except ApiError as error:
            if error.code != 404:
                raise
        return None


def _lifetime(found: Resource | None) -> float:
    if not found:
        return 0  # Never remember a 404: clients use a CRD as soon as they have created it.
    return _DOUBTFUL_LIFETIME if found.definition_refused else _LIFETIME


def _custom_resource(crd: _Definition, group: str, version: str, plural: str) -> Resource | None:
    for each in crd.spec.versions:
        if each.name == version and each.served:
            paths = (field.json_path for field in each.selectable_fields)
            return Resource(
                group=group,
                version=version,
                plural=plural,
                kind=crd.spec.names.kind,
                list_kind=crd.spec.names.list_kind,
                namespaced=crd.spec.scope == "Namespaced",
                origin=Origin.CUSTOM,
                selectable=tuple(SelectableField(path.removeprefix(".")) for path in paths),
                definition=str(crd.metadata),
            )
    return None
