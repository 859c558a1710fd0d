"""Watching the members' copies of a view's Leases."""

import asyncio
import time
from collections.abc import Callable, Collection

import msgspec

from proxy.filters.views import View
from proxy.kube.status import ApiError
from proxy.leases.seat import MEMBER_ANNOTATION, MEMBER_LABEL, VIEW_LABEL, Seat
from proxy.members.core.facts import Copy
from proxy.upstream.client import Client
from proxy.upstream.mirror import Mirror, Object
from proxy.upstream.records import leases_path


class _Spec(msgspec.Struct, frozen=True, rename="camel"):
    holder_identity: str = ""


class _Lease(Object, frozen=True):
    spec: _Spec = _Spec()


class Copies:
    def __init__(self, client: Client, view_name: str, released: Callable[[], None]) -> None:
        self._client, self._released = client, released
        self._selector = f"{VIEW_LABEL}={view_name},{MEMBER_LABEL}"
        self._views: Collection[View] = ()
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._seen: dict[tuple[str, str], tuple[_Lease, float]] = {}

    def follow(self, views: Collection[View]) -> None:
        """Watch where these definitions of the view have Leases, and nowhere else."""
        self._views = views
        namespaces = {namespace for view in views for namespace, _ in view.leases}
        for name in namespaces - self._tasks.keys():
            mirror = Mirror(self._client, leases_path(name), _Lease, self._note, self._selector)
            self._tasks[name] = asyncio.create_task(mirror.run())
        for name in self._tasks.keys() - namespaces:
            self._tasks.pop(name).cancel()
            self._seen = {key: seen for key, seen in self._seen.items() if key[0] != name}

    def current(self, now: float) -> list[Copy]:
        return [
            Copy(
                member=lease.metadata.annotations[MEMBER_ANNOTATION],
                namespace=namespace,
                name=name,
                version=lease.metadata.resource_version,
                held=bool(lease.spec.holder_identity),
                age=now - changed_at,
            )
            for (namespace, name), (lease, changed_at) in self._seen.items()
        ]

    def _note(self, lease: _Lease | None, deleted: bool) -> None:
        if not lease:
            return
        key = lease.metadata.namespace, lease.metadata.name
        if deleted or not any(_is_copy(lease, view) for view in self._views):
            self._seen.pop(key, None)
            return
        self._seen[key] = lease, time.monotonic()
        if not lease.spec.holder_identity:
            self._released()


def _is_copy(lease: _Lease, view: View) -> bool:
    """Check the name too. Anyone can label a Lease, and the proxy deletes unused copies."""
    metadata = lease.metadata
    seat = Seat(view, member=metadata.annotations.get(MEMBER_ANNOTATION, ""))
    try:
        original = seat.member and seat.original_of(metadata.namespace, metadata.name)
    except ApiError:
        return False
    return bool(original and seat.copy_name(original) == metadata.name)
