"""Turning what a replica remembers, and the objects in its cache, into evidence."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import product

import msgspec

from proxy.feeds.pool import Pool
from proxy.filters.filter import Filter
from proxy.filters.shard import Shard, ShardTerm
from proxy.kube.record import Record
from proxy.observe.advice.evidence import WHOLE, Census, Evidence, Ownership, TypeEvidence, pairing
from proxy.observe.advice.memory import TypeMemory, ViewMemory
from proxy.observe.advice.metadata import Owner, qualified_kind, read_object

_PROPOSED_KEYS = ("namespace", "owner", "uid", "name")
_OWNED_SAMPLE = 200
_SLICE = 2000
"""How many objects are looked at before other work gets a turn."""

Hashers = Mapping[str, Callable[[Record], int]]


async def gather_evidence(memory: ViewMemory, pool: Pool, seconds: float) -> Evidence:
    """Report on the last `seconds`."""
    view, moment = memory.view, time.monotonic() - seconds
    writers, clients = memory.writers_since(moment), memory.clients_since(moment)
    keys = {
        *_PROPOSED_KEYS,
        *(t.key for each in memory.types.values() if (t := _term(memory, each))),
    }
    hashers = {key: ShardTerm(key, ()).hash for key in keys}
    types: dict[str, TypeEvidence] = {}
    dependents: dict[str, list[tuple[Record, Owner]]] = {}
    cached: list[Record] = []
    for name, remembered in list(memory.types.items()):
        resource, term = remembered.resource, _term(memory, remembered)
        found = TypeEvidence(
            resource=name,
            kind=qualified_kind(resource.kind, resource.group),
            namespaced=resource.namespaced,
            key=term.key if term else WHOLE,
            watched=remembered.watched_since(moment),
            writes={verb for verb, written in remembered.writes.items() if written >= moment},
            writes_outside=sum(written >= moment for written in remembered.written_outside),
            writers=writers.get(name, {}),
        )
        if found.watched or found.writes or found.writers:
            types[name] = found
        if found.watched:
            records, encoding = await _watched_objects(remembered, pool)
            cached += records
            found.census = await _count(memory, name, records, term)
            dependents[name] = [
                *((record, owner) for at, record, owner in remembered.dependents if at >= moment),
                *_sample_of_owned(records, encoding),
            ]
    wanted = {owner.uid for sample in dependents.values() for _, owner in sample}
    owners = {record.uid: record for record in cached if record.uid in wanted}
    for name, sample in dependents.items():
        types[name].owners = list(_ownerships(sample, owners, hashers))
        await asyncio.sleep(0)
    counts = [Shard.parse(client).count for client in clients if "-of-" in client]
    return Evidence(
        view=view.name,
        sharded=view.sharded,
        clients=clients,
        shares=max(counts, default=len(memory.watching)),
        lists_leases=bool(view.leases),
        types=types,
    )


def _term(memory: ViewMemory, remembered: TypeMemory) -> ShardTerm | None:
    return memory.view.shard_term(remembered.resource, ())


async def _watched_objects(remembered: TypeMemory, pool: Pool) -> tuple[list[Record], str]:
    feeds = (pooled.feed for pooled in pool)
    feed = next((f for f in feeds if f.ready and f.source.resource == remembered.resource), None)
    if not feed:
        return [], ""
    everything, selections = feed.cache.store.candidates(Filter()), list(remembered.selections)
    if Filter() in selections or len(selections) == remembered.selections.maxsize:
        return everything, feed.source.encoding
    selected = []
    step = _SLICE // len(selections)
    for start in range(0, len(everything), step):
        part = everything[start : start + step]
        selected += [record for record in part if any(s.matches(record) for s in selections)]
        await asyncio.sleep(0)
    return selected, feed.source.encoding


async def _count(
    memory: ViewMemory, resource: str, records: list[Record], term: ShardTerm | None
) -> Census:
    keys = {"namespace", "owner", term.key if term else "uid"} - {"uid"}
    values: dict[str, Counter[str]] = {key: Counter() for key in keys}
    for start in range(0, len(records), _SLICE):
        part = [r for r in records[start : start + _SLICE] if not (term and term.shares(r))]
        for key, counts in values.items():
            counts.update(value_of_key(key, record) for record in part)
        await asyncio.sleep(0)
    if term and (counts := values.get(term.key, Counter())):
        heaviest = max(counts, key=counts.__getitem__)
        memory.log_once(f"the {term.key} that holds the most objects", resource, heaviest)
    return Census(len(records), {key: max(c.values(), default=0) for key, c in values.items()})


def value_of_key(key: str, record: Record) -> str:
    if key.startswith("label:"):
        return record.labels.get(key.removeprefix("label:"), "")
    return (record.owner or record.uid) if key == "owner" else str(getattr(record, key))


def _sample_of_owned(records: list[Record], encoding: str) -> Iterator[tuple[Record, Owner]]:
    owned = [record for record in records if record.owner]
    for record in owned[:: len(owned) // _OWNED_SAMPLE + 1]:
        if owner := read_object(record.body, encoding).owner:
            yield record, owner


def _ownerships(
    sample: Iterable[tuple[Record, Owner]], cached: Mapping[str, Record], hashers: Hashers
) -> Iterator[Ownership]:
    by_kind: dict[str, Ownership] = {}
    for record, owner in {record.uid: (record, owner) for record, owner in sample}.values():
        kind = owner.qualified_kind
        ownership = by_kind.setdefault(kind, Ownership(kind, 0, {}))
        ownership.sampled += 1
        # An owner that is not cached here is taken to have its dependent's labels and node.
        likeness = msgspec.structs.replace(
            record, name=owner.name, uid=owner.uid, owner="", uid_hash=None
        )
        own, owners = (
            [(key, hasher(each)) for key, hasher in hashers.items()]
            for each in (record, cached.get(owner.uid, likeness))
        )
        for (key, hashed), (owner_key, owner_hashed) in product(own, owners):
            if hashed != owner_hashed:
                pair = pairing(key, owner_key)
                ownership.apart[pair] = ownership.apart.get(pair, 0) + 1
    yield from by_kind.values()
