"""What a replica remembers of one view's clients. Every part of it has a fixed size."""

import hashlib
import secrets
import time
from collections import Counter, deque
from dataclasses import dataclass, field

from cachetools import LRUCache, TTLCache

from proxy import logs
from proxy.filters.filter import Filter
from proxy.filters.views import View, Viewpoint
from proxy.kube.record import Record
from proxy.kube.resource import Resource
from proxy.observe.advice.metadata import Owner

MAX_TYPES = 512
MAX_CLIENTS = 1024
MAX_OBJECTS = 4096
_SAMPLES = 32
_LONGEST_HANDOVER = 15
_REFUSAL_MEMORY = 300
_NEVER = float("-inf")
_PRIVATE_KEY = secrets.token_bytes(16)

Writers = dict[str, float]
"""When each client last wrote an object."""


@dataclass(eq=False, slots=True)
class TypeMemory:
    resource: Resource
    open_watches: int = 0
    last_watched: float = _NEVER
    selections: LRUCache[Filter, None] = field(default_factory=lambda: LRUCache(_SAMPLES))
    """What the watches ask for, apart from their shard."""
    writes: LRUCache[str, float] = field(default_factory=lambda: LRUCache(_SAMPLES))
    written_outside: deque[float] = field(default_factory=lambda: deque(maxlen=1000))
    dependents: deque[tuple[float, Record, Owner]] = field(
        default_factory=lambda: deque(maxlen=_SAMPLES)
    )
    """Owned objects that were written, which speak for a type that the proxy does not cache."""

    def watched_since(self, moment: float) -> bool:
        return self.open_watches > 0 or self.last_watched >= moment


class ViewMemory:
    def __init__(self, view: View) -> None:
        self.view = view
        self.types: dict[str, TypeMemory] = {}
        self.watching: Counter[str] = Counter()
        """The open watches of each client."""
        self._last_seen: LRUCache[str, float] = LRUCache(MAX_CLIENTS)
        self._written: LRUCache[tuple[str, str], Writers] = LRUCache(MAX_OBJECTS)
        # Kept apart, so that a stream of ordinary writes does not push a finding out.
        self._contested: LRUCache[tuple[str, str], Writers] = LRUCache(MAX_OBJECTS // 16)
        self._refused: TTLCache[tuple[str, ...], float] = TTLCache(
            MAX_OBJECTS // 4, _REFUSAL_MEMORY
        )
        self._logged: LRUCache[tuple[str, ...], None] = LRUCache(MAX_OBJECTS // 16)
        self._log_allowance = (0, 0)

    def of_type(self, resource: Resource) -> TypeMemory | None:
        if resource.name not in self.types and len(self.types) < MAX_TYPES:
            self.types[resource.name] = TypeMemory(resource)
        return self.types.get(resource.name)

    def saw(self, client: str) -> None:
        self._last_seen[client] = time.monotonic()

    def clients_since(self, moment: float) -> set[str]:
        return {*self.watching, *(c for c, seen in self._last_seen.items() if seen >= moment)}

    def note_writer(self, resource: str, record: Record, client: str) -> None:
        key = resource, _digest(record)
        writers = self._contested.get(key) or self._written.setdefault(key, {})
        writers.pop(client, None)
        writers[client] = time.monotonic()
        if len(writers) > _SAMPLES:
            del writers[next(iter(writers))]
        if len(writers) > 1:
            self._contested[key] = writers
            self.log_once("several clients write one object", resource, record.key)

    def keeps_being_refused(self, resource: str, record: Record, client: str) -> bool:
        """Note a write that was fenced. In a handover that is normal, and soon over."""
        now = time.monotonic()
        return (
            now - self._refused.setdefault((resource, record.key, client), now) > _LONGEST_HANDOVER
        )

    def writers_since(self, moment: float) -> dict[str, dict[str, set[str]]]:
        """By resource, and then by the object's digest."""
        found: dict[str, dict[str, set[str]]] = {}
        for (resource, digest), writers in [*self._written.items(), *self._contested.items()]:
            if recent := {client for client, written in writers.items() if written >= moment}:
                found.setdefault(resource, {})[digest] = recent
        return found

    def log_once(self, finding: str, resource: str, name: str) -> None:
        """The log holds the names that the evidence must leave out, up to 60 a minute."""
        minute = int(time.monotonic() // 60)
        used = self._log_allowance[1] if self._log_allowance[0] == minute else 0
        if (finding, resource, name) not in self._logged and used < 60:
            self._logged[finding, resource, name] = None
            self._log_allowance = minute, used + 1
            logs.info(f"advice: {finding}", view=self.view.name, resource=resource, name=name)


def client_of(viewpoint: Viewpoint | None) -> str:
    if viewpoint and viewpoint.member:
        return "member-" + hashlib.blake2b(viewpoint.member.encode(), digest_size=4).hexdigest()
    return str(viewpoint.shard) if viewpoint and viewpoint.shard else "unsharded"


def _digest(record: Record) -> str:
    """Replicas agree on the digest of a UID. That of a name is keyed, as names can be guessed."""
    key = b"" if record.uid else _PRIVATE_KEY
    return hashlib.blake2b((record.uid or record.key).encode(), digest_size=8, key=key).hexdigest()
