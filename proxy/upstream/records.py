"""What the replicas share: Leases in the proxy's namespace, changed by compare-and-swap."""

from collections.abc import Callable, Mapping

import msgspec

from proxy.kube.status import ApiError, unavailable
from proxy.upstream.client import QUICK_SECONDS, Client
from proxy.upstream.mirror import Metadata, Mirror, Object
from proxy.waiting import Pulse

_ECHO_SECONDS = 1
"""A watch that has not brought a write back by then is replaced."""


def leases_path(namespace: str) -> str:
    return f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"


class Records:
    """A record is a Lease's metadata. Every replica sees all changes in one order."""

    def __init__(self, client: Client, namespace: str) -> None:
        self.namespace = namespace
        self.mirror = Mirror(client, leases_path(namespace), Object, self._changed)
        self.pulse = Pulse()
        """Beats at each change."""
        self.listeners: list[Callable[[Metadata, bool], None]] = []
        """Each is called with every new state of a record, and whether it was deleted."""
        self._request = client.request
        self._path = leases_path(namespace)

    def get(self, name: str) -> Metadata | None:
        found = self.mirror.objects.get(name)
        return found.metadata if found else None

    async def store(
        self,
        name: str,
        expected: Metadata | None,
        *,
        labels: Mapping[str, str],
        annotations: Mapping[str, str],
    ) -> bool:
        """Replace the record if it is still as expected, and say whether it was.

        Either way this returns once the record has changed here too. After a success, everything
        that any replica stored earlier has therefore been seen.
        """
        metadata = {"name": name, "labels": labels, "annotations": annotations}
        try:
            if expected:
                was = {"uid": expected.uid, "resourceVersion": expected.resource_version}
                lease = {"metadata": metadata | was}
                stored = await self._request("PUT", f"{self._path}/{name}", lease)
            else:
                stored = await self._request("POST", self._path, {"metadata": metadata})
        except ApiError as error:
            if not (error.code == 409 or (expected and error.code == 404)):
                raise
            await self._until_other_than(name, expected)
            return False
        if msgspec.convert(stored, Object).metadata != expected:
            await self._until_other_than(name, expected)
        return True

    async def delete(self, record: Metadata) -> None:
        """Delete the record, unless it has changed since it was read."""
        unchanged = {"preconditions": {"resourceVersion": record.resource_version}}
        try:
            await self._request("DELETE", f"{self._path}/{record.name}", unchanged)
        except ApiError as error:
            if error.code not in (404, 409):
                raise
        await self._until_other_than(record.name, record)

    async def _until_other_than(self, name: str, old: Metadata | None) -> None:
        def changed() -> bool:
            return self.get(name) != old

        if not (self.mirror.watching and await self.pulse.until(changed, _ECHO_SECONDS)):
            self.mirror.list_again()
            if not await self.pulse.until(changed, QUICK_SECONDS):
                raise unavailable(f"shardwatch cannot read its Leases in {self.namespace}")

    def _changed(self, lease: Object | None, deleted: bool) -> None:
        if lease:
            for listener in self.listeners:
                listener(lease.metadata, deleted)
        self.pulse.beat()
