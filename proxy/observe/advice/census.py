"""Adding to the evidence what the cluster holds: the watched objects, and the clients' Services."""

import asyncio
from collections import Counter
from typing import Any

from proxy.feeds.pool import Pool
from proxy.filters.filter import Filter
from proxy.filters.shard import ShardTerm
from proxy.kube.record import Record
from proxy.kube.services import Purpose, selected_ports
from proxy.kube.status import ApiError
from proxy.observe.advice.evidence import UNKNOWN, Census, Evidence
from proxy.observe.advice.memory import Account, TypeMemory, ViewMemory, digest
from proxy.observe.advice.objections import namespaces_of, own_types
from proxy.upstream.client import QUICK_SECONDS, Client
from proxy.waiting import give_way
from proxy.wire import odd_json

_OWNED_SAMPLE = 200
_SLICE = 2000
"""How many objects are examined before yielding to the event loop."""


async def take_census(memory: ViewMemory, moment: float, pool: Pool, client: Client) -> Evidence:
    evidence = memory.evidence(moment)
    watched = {name: memory.types[name] for name, each in evidence.types.items() if each.watched}
    dependents: list[tuple[str, int, str]] = []
    divided: list[tuple[str, ShardTerm, list[Record]]] = []
    for name, remembered in watched.items():
        census = evidence.types[name].census
        records = await _count(memory, remembered, pool, census)
        if term := remembered.term:
            divided.append((name, term, records))
            owned = [record for record in records if record.owner]
            sample = (
                *owned[:: len(owned) // _OWNED_SAMPLE + 1],
                *remembered.dependents.since(moment),
            )
            dependents += [(name, term.hash(r), r.owner) for r in sample if not term.shares(r)]
    wanted = {uid for _, _, uid in dependents}
    owners = {
        r.uid: (name, t.hash(r)) for name, t, held in divided for r in held if r.uid in wanted
    }
    for name, hashed, uid in dependents:
        if uid in owners and owners[uid][1] != hashed:
            evidence.types[name].census.apart_from.add(owners[uid][0])
    inhabited = namespaces_of(own := own_types(evidence)) | evidence.homes
    for name, namespace in memory.visits.since(moment) if own else ():
        if namespace and digest(namespace) not in inhabited:
            memory.log_once("a client visits a namespace with none of its objects", name, namespace)
    try:
        async with asyncio.timeout(QUICK_SECONDS / 2):
            for account in list(memory.accounts):
                evidence.services |= await _services(memory, account, client)
    except (ApiError, TimeoutError):
        evidence.services.add(UNKNOWN)
    return evidence


async def _count(memory: ViewMemory, of: TypeMemory, pool: Pool, census: Census) -> list[Record]:
    """Count the cached objects that the watches select, and return those that are divided."""
    feeds = (pooled.feed for pooled in pool)
    feed = next((f for f in feeds if f.ready and f.source.resource == of.resource), None)
    records = feed.cache.store.candidates(Filter()) if feed else []
    selections = [Filter()] if len(of.selections) == of.selections.limit else list(of.selections)
    divided: list[Record] = []
    values: Counter[str] = Counter()
    for start in range(0, len(records), step := _SLICE // len(selections)):
        part = [r for r in records[start : start + step] if any(s.matches(r) for s in selections)]
        census.objects += len(part)
        if term := of.term:
            divided += (part := [record for record in part if not term.shares(record)])
            values.update(value_of_key(term.key, record) for record in part)
            census.namespaces.update(map(digest, {record.namespace for record in part}))
        await give_way()
    for heaviest, census.heaviest in values.most_common(1):
        memory.log_once("this key holds the most objects", of.resource.name, heaviest)
    return divided


def value_of_key(key: str, record: Record) -> str:
    if key.startswith("label:"):
        return record.labels.get(key.removeprefix("label:"), "")
    return (record.owner or record.uid) if key == "owner" else str(getattr(record, key))


async def _services(memory: ViewMemory, account: Account, client: Client) -> set[str]:
    async def listed(plural: str, **parameters: str) -> Any:
        path = f"/api/v1/namespaces/{account.namespace}/{plural}"
        async with client.open(path, {"limit": 500, **parameters}) as reply:
            return odd_json.loads(await reply.read())["items"]

    own = (
        f"metadata.name={account.pod}" if account.pod else f"spec.serviceAccountName={account.name}"
    )
    services, purposes = await listed("services"), set[str]()
    for pod in await listed("pods", fieldSelector=own):
        for port in selected_ports(pod, services):
            if port.purpose is not Purpose.MONITORING:
                purposes.add(port.purpose)
                memory.log_once("a Service selects a client", "services", str(port))
    return purposes
