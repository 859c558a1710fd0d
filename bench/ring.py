"""Who owns which of the rig's namespaces, read from the state that a view's coordinator stores."""

import asyncio
from collections import Counter
from collections.abc import Collection
from statistics import mean

from bench.rig import NAMESPACES, Rig, namespace_of
from hashring import hash_name
from proxy.kube.status import ApiError
from proxy.sharding.members.rules.stored import ANNOTATION, StoredRing, state_lease_name

VIEW = "workloads"
PATIENCE_SECONDS = 180

Owners = dict[str, str]
"""For each namespace, the member that may write there."""


def leases_in(namespace: str) -> str:
    return f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"


async def stored_state(rig: Rig, namespace: str) -> dict[str, str]:
    """The annotations of the coordinator's Lease, which appears with the first member."""
    try:
        lease = await rig.writer.get(f"{leases_in(namespace)}/{state_lease_name(VIEW)}")
    except ApiError as error:
        if error.code != 404:
            raise
        return {}
    return dict(lease["metadata"].get("annotations", {}))


async def stored_ring(rig: Rig, namespace: str) -> StoredRing:
    text = (await stored_state(rig, namespace)).get(ANNOTATION)
    return StoredRing.decode(text) if text else StoredRing()


async def divided_among(rig: Rig, namespace: str, names: Collection[str]) -> Owners:
    """Wait until just these members own all of the namespaces, and no handover is under way."""
    hashes = {each: hash_name(each) for each in map(namespace_of, range(NAMESPACES))}
    async with asyncio.timeout(PATIENCE_SECONDS):
        while True:
            ring = await stored_ring(rig, namespace)
            owners = {
                tenant: name
                for name, member in ring.members.items()
                if member.granted == ring.target.get(name) and not member.in_handover
                for tenant, hashed in hashes.items()
                if any(hashed in each for each in member.granted)
            }
            if len(owners) == NAMESPACES and set(owners.values()) == set(names):
                return owners
            await asyncio.sleep(0.1)


def moved(before: Owners, after: Owners) -> set[str]:
    return {each for each in before if before[each] != after[each]}


def balance(rig: Rig, before: Owners, after: Owners) -> dict[str, float]:
    """Count Pods after a join. No even division moves fewer than the newcomer's fair share."""
    tenants, changed = [*map(namespace_of, range(rig.pods))], moved(before, after)
    shares = Counter(after[each] for each in tenants).values()
    return {
        "moved": sum(each in changed for each in tenants),
        "a fair share": mean(shares),
        "largest": max(shares),
    }
