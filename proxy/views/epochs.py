"""The Lease in the proxy's namespace that records which definition of a view is in force."""

import math
import time

import msgspec
from msgspec.structs import replace
from prometheus_client import Gauge

from proxy import logs, metrics
from proxy.kube.status import ApiError, unavailable
from proxy.upstream.mirror import Metadata
from proxy.upstream.records import Records

NAME_PREFIX = "shardwatch-view-"
_DEFINES_LABEL = "shardwatch.io/defines"
"""Not the label of the shards' Leases, so that cleaning those up leaves this one alone."""
_EPOCH_ANNOTATION = "shardwatch.io/definition"

_UNRECORDED = Gauge(
    "shardwatch_view_unrecorded",
    "1 while the proxy may not record a view's definition, so that an edit would go unnoticed.",
    ["view"],
    registry=metrics.REGISTRY,
)


class Epoch(msgspec.Struct, frozen=True):
    """The period in which one definition of a view is in force."""

    definition: str = ""
    ownership: str = ""
    change: str = ""
    """A random name for the edit that began this epoch. It is empty if the view has never been
    edited, and then a watch may resume from any RV."""
    begun: bool = True
    """False while the other replicas are given time to notice the change."""
    first_rvs: dict[str, int] = msgspec.field(default_factory=dict, name="floors")
    """By resource, an RV that is above all those of earlier epochs."""
    uid: str = ""
    """The Lease's UID. If it differs, the Lease was copied from a cluster with other RVs."""
    users: tuple[str, ...] = ()
    """The view's `users` in this epoch and in earlier ones, the latest first."""

    def enforces(self, definition: str) -> bool:
        return self.begun and self.definition == definition

    def first_rv(self, resource: str) -> int | None:
        """None until the resource has been listed in this epoch."""
        return self.first_rvs.get(resource) if self.change else 0


class Denied(Exception):
    """The proxy may not keep this Lease."""


class ViewLease:
    """One view's Lease, and when this replica saw it change."""

    def __init__(self, view_name: str, records: Records) -> None:
        self.name = NAME_PREFIX + view_name
        self.epoch: Epoch | None = None
        self.last_begun: Epoch | None = None
        self.changed_at = -math.inf
        """When an epoch was last announced or begun."""
        self.divided_at = -math.inf
        """When an epoch last began that moved objects between shards."""
        self.denied = False
        """The API server has refused the proxy this Lease, and no write has succeeded since."""
        self._view_name = view_name
        self._records = records
        self._record: Metadata | None = None

    def note(self, record: Metadata | None) -> None:
        before, epoch = self.epoch, _epoch_of(record) if record else None
        same = before and epoch and (before.change, before.begun) == (epoch.change, epoch.begun)
        if epoch and not same and (before or not epoch.begun):
            self.changed_at = time.monotonic()
        if epoch and epoch.begun:
            if self.last_begun and self.last_begun.ownership != epoch.ownership:
                self.divided_at = time.monotonic()
            self.last_begun = epoch
        self._record, self.epoch = record, epoch

    async def replace(self, expected: Epoch | None, epoch: Epoch) -> bool:
        """Compare and swap. If another replica wrote first, take its epoch and return False."""
        if self.epoch != expected:
            return False
        record = self._record or Metadata()
        encoded = msgspec.json.encode(replace(epoch, uid=record.uid)).decode()
        labels = record.labels | {_DEFINES_LABEL: self._view_name}
        annotations = record.annotations | {_EPOCH_ANNOTATION: encoded}
        try:
            stored = await self._records.store(
                self.name, self._record, labels=labels, annotations=annotations
            )
        except ApiError as error:
            if error.code in (401, 408, 429) or error.code >= 500:
                raise self.unreachable() from error
            self.note_denial(error)
            raise Denied from error
        if stored:
            self.denied = False
            _UNRECORDED.labels(self._view_name).set(0)
        return stored

    def note_denial(self, error: ApiError) -> None:
        if not self.denied:
            self.denied = True
            _UNRECORDED.labels(self._view_name).set(1)
            logs.warning(
                "the proxy may not list, watch, create and update this Lease, so after an edit of "
                "the view its clients must be restarted; grant that, or set --namespace",
                view=self._view_name,
                lease=f"{self._records.namespace}/{self.name}",
                error=error.message,
            )

    def unreachable(self) -> ApiError:
        lease = f"{self._records.namespace}/{self.name}"
        return unavailable(f"shardwatch could not reach its Lease {lease}")


def _epoch_of(record: Metadata) -> Epoch:
    try:
        epoch = msgspec.json.decode(record.annotations[_EPOCH_ANNOTATION], type=Epoch)
    except (KeyError, msgspec.DecodeError):
        return Epoch()  # No view has this definition, so the next list replaces it.
    return epoch if epoch.uid == record.uid else replace(epoch, first_rvs={})
