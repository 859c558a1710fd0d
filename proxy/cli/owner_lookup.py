"""Finding an object, and the views that may divide it, with the caller's own rights."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import msgspec

from proxy.config.load import find_view
from proxy.config.model import Config
from proxy.kube.media import JSON
from proxy.kube.record import Record
from proxy.kube.resource import Resource, api_root, qualified_name
from proxy.kube.status import ApiError, SetupError
from proxy.members.ring.definition import view_of
from proxy.members.ring.stored import RING_LABEL, read_ring
from proxy.observe.ownership import Answer, among_members, among_shards
from proxy.upstream.client import QUICK_SECONDS, Client, client_for_a_command
from proxy.upstream.credentials import Credentials
from proxy.upstream.discovery import Discovery
from proxy.upstream.records import leases_path
from proxy.wire import odd_json
from proxy.wire.formats import reader_for

_ALL_LEASES = "/apis/coordination.k8s.io/v1/leases"
_USUAL_NAMESPACE = "shardwatch"


@dataclass(frozen=True, slots=True, kw_only=True)
class Question:
    resource: str
    name: str
    namespace: str
    view: str | None
    shards: int | None
    config: Config
    proxy_namespace: str | None


class _Listed(msgspec.Struct, rename="camel"):
    name: str
    kind: str
    singular_name: str = ""
    short_names: list[str] | None = None


class _ResourceList(msgspec.Struct):
    resources: list[_Listed] = []


async def look_up(credentials: Credentials, question: Question) -> list[Answer]:
    async with client_for_a_command(credentials) as client:
        resource = await _find_type(client, question.resource)
        record = await _read_object(client, resource, question)
        answers = _among_fixed_shards(question, resource, record)
        if not question.shards:
            answers += await _among_members(client, question, resource, record, quiet=bool(answers))
    if not answers:
        subject = f"the view {question.view} has no" if question.view else "no view has"
        raise SetupError(
            f"{subject} members. For fixed shards give --config with a view that declares "
            "`shards`, or --view and --shards"
        )
    return answers


async def _find_type(client: Client, text: str) -> Resource:
    """Take a plural, a singular, a short name or a kind. The first group that has it wins."""
    wanted, _, wanted_group = text.lower().partition(".")
    groups = (await client.fetch("/apis", dict[str, Any]))["groups"]
    versions = [("", "v1"), *((g["name"], g["preferredVersion"]["version"]) for g in groups)]

    async def types_in(group: str, version: str) -> list[_Listed]:
        with suppress(ApiError):  # An aggregated API that is down must not hide the others.
            return (await client.fetch(api_root(group, version), _ResourceList)).resources
        return []

    known = []
    listings = await asyncio.gather(*(types_in(*each) for each in versions))
    for (group, version), types in zip(versions, listings, strict=True):
        for each in (each for each in types if "/" not in each.name):
            known.append(qualified_name(each.name, group))
            names = (each.name, each.singular_name, each.kind.lower(), *(each.short_names or ()))
            matches = wanted in names and wanted_group in ("", group, f"{version}.{group}")
            if matches and (found := await Discovery(client).find(group, version, each.name)):
                return found
    hint = "".join(f"; did you mean {close!r}?" for close in get_close_matches(text, known, n=1))
    raise SetupError(f"the cluster has no resource {text!r}{hint}")


async def _read_object(client: Client, resource: Resource, question: Question) -> Record:
    namespace = question.namespace if resource.namespaced else ""
    for name in filter(None, (namespace, question.name or "/")):
        if "/" in name or name in (".", ".."):
            raise SetupError(f"{name!r} cannot name an object or a namespace")
    found = await client.fetch(f"{resource.path(namespace)}/{question.name}", msgspec.Raw)
    return reader_for(resource, JSON).single(bytes(found))


def _among_fixed_shards(question: Question, resource: Resource, record: Record) -> list[Answer]:
    if question.shards and question.view:
        view = find_view(question.config, question.view)
        return [among_shards(view, question.shards, resource, record)]
    return [
        among_shards(view, view.shards, resource, record)
        for view in question.config.views.values()
        if view.shards and question.view in (None, view.name)
    ]


async def _among_members(
    client: Client, question: Question, resource: Resource, record: Record, *, quiet: bool
) -> list[Answer]:
    answers = []
    for lease in await _rings(client, question.proxy_namespace, quiet=quiet):
        metadata = lease["metadata"]
        name, annotations = metadata["labels"][RING_LABEL], metadata.get("annotations", {})
        if question.view not in (None, name):
            continue
        where = f"{metadata['namespace']}/{metadata['name']}"
        try:
            ring = read_ring(annotations)
        except ValueError as problem:
            raise SetupError(f"cannot read the Lease {where}: {problem}") from None
        # While a view is edited, objects are divided as its working members were told.
        at_work = (each.definition for each in ring.members.values() if each.active)
        if definition := ring.definitions.get(next(at_work, ring.definition)):
            source = f"the Lease {where}"
            answers.append(among_members(view_of(definition), ring, source, resource, record))
    return answers


async def _rings(client: Client, namespace: str | None, *, quiet: bool) -> list[dict[str, Any]]:
    usual = (_ALL_LEASES, leases_path(_USUAL_NAMESPACE), leases_path(client.credentials.namespace))
    for path in [leases_path(namespace)] if namespace else usual:
        try:
            async with client.open(path, {"labelSelector": RING_LABEL}) as reply:
                return list(
                    odd_json.loads(await asyncio.wait_for(reply.read(), QUICK_SECONDS))["items"]
                )
        except ApiError as error:
            if error.code != 403:
                raise
    if quiet:
        return []
    raise SetupError(
        "members' ranges are kept in Leases in the proxy's namespace, and you may not list those; "
        "ask for that right, and name the namespace with --proxy-namespace"
    )
