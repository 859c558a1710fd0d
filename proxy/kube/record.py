"""An object as the proxy holds it, and a change from one state of it to the next."""

from collections.abc import Callable
from enum import StrEnum
from typing import Any

import msgspec

from proxy.kube.selectable import NODE_POSITION


class EventType(StrEnum):
    ADDED = "ADDED"
    MODIFIED = "MODIFIED"
    DELETED = "DELETED"
    BOOKMARK = "BOOKMARK"
    ERROR = "ERROR"


class Record(msgspec.Struct, eq=False, gc=False):
    """An object's bytes, as an item of a list, and the few values that filters read.

    What a record says never changes. A store may compress it in place, and the fields that follow
    `decompress` are filled in when they are first needed.
    """

    key: str
    """`namespace/name`, or the bare name. Lists are in the order of this key."""
    namespace: str
    name: str
    uid: str
    version: str
    labels: dict[str, str]
    owner: str
    """The UID of the controlling owner, if there is one."""
    fields: tuple[Any, ...]
    """The values of `Resource.fields`."""
    stored: bytes
    """The object's bytes, perhaps compressed. Read them through `body`."""
    size: int = 0
    """The length of `body`."""
    decompress: Callable[[bytes], bytes] | None = None
    managed_start: int = 0
    managed_size: int | None = None
    """Where `metadata.managedFields` is in `body`, and how many bytes its removal saves."""
    uid_hash: int | None = None
    paused: tuple[object, bool] | None = None

    @property
    def body(self) -> bytes:
        return self.decompress(self.stored) if self.decompress else self.stored

    @property
    def node(self) -> str:
        node = self.fields[NODE_POSITION]
        return node if type(node) is str else ""


class Change(msgspec.Struct, eq=False, gc=False):
    """One write. `old` is None for a creation and `new` for a deletion."""

    rv: int
    old: Record | None
    new: Record | None
    differs: dict[object, bool] | None = None
    """For each path that a filter has compared so far: whether this write changed it."""


class Event(msgspec.Struct, gc=False):
    """A change as one filter shows it. A DELETED event holds the state before the change."""

    type: EventType
    record: Record
    rv: int


def object_key(namespace: str, name: str) -> str:
    return f"{namespace}/{name}" if namespace else name
