"""What a replica remembers of one view's clients. Every part of it has a fixed size."""

import time
from collections import Counter, OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from typing import NamedTuple, TypeVar

from hashring import hash_name
from proxy import logs
from proxy.filters.filter import Filter
from proxy.filters.shard import ShardTerm
from proxy.filters.views import BUILT_IN_VIEWS, View
from proxy.kube.record import Record
from proxy.kube.resource import Origin, Resource
from proxy.observe.advice.evidence import LEASES, WHOLE, Evidence, TypeEvidence

T = TypeVar("T", bound=Hashable)

MAX_TYPES = 512
MAX_CLIENTS = 1024
MAX_OBJECTS = 4096
_SAMPLES = 32
_NEVER = float("-inf")


class Recent(OrderedDict[T, float]):
    """Up to `limit` items, each with the time when it was last seen. The oldest comes first."""

    def __init__(self, limit: int) -> None:
        self.limit = limit

    def note(self, thing: T) -> None:
        self[thing] = time.monotonic()
        self.move_to_end(thing)
        if len(self) > self.limit:
            self.popitem(last=False)

    def since(self, moment: float) -> set[T]:
        return set(takewhile(lambda thing: self[thing] >= moment, reversed(self)))


class Account(NamedTuple):
    namespace: str
    name: str
    pod: str
    """Empty if the token is not bound to a Pod."""


@dataclass(eq=False, slots=True)
class TypeMemory:
    resource: Resource
    term: ShardTerm | None
    open_watches: int = 0
    last_watched: float = _NEVER
    watched_everywhere: bool = False
    last_dropped_updates: float = _NEVER
    """When a watch with `paused=mute` or `onChange` was last opened."""
    hidden_at_home: float = _NEVER
    selections: Recent[Filter] = field(default_factory=partial(Recent, _SAMPLES))
    """What the watches ask for, apart from their shard."""
    writes: Recent[str] = field(default_factory=partial(Recent, _SAMPLES))
    written_outside: Recent[str] = field(default_factory=partial(Recent, _SAMPLES))
    dependents: Recent[Record] = field(default_factory=partial(Recent, _SAMPLES))
    """Owned objects that clients wrote. For a type that is not cached, there is no other sample."""


class ViewMemory:
    def __init__(self, view: View) -> None:
        self.view = view
        self.last_used = _NEVER
        self.types: dict[str, TypeMemory] = {}
        self.watching: Counter[str] = Counter()
        """The open watches of each client."""
        self.clients = Recent[str](MAX_CLIENTS)
        self.accounts = Recent[Account](8)
        self.homes = Recent[str](_SAMPLES)
        self.visits = Recent[tuple[str, str]](MAX_OBJECTS)
        """A resource, and the namespace that a request for it named."""
        self.changes = Recent[tuple[str, str, str, str]](MAX_OBJECTS)
        """A resource, an object's key, its version after a write, and the writer."""
        self._logged = Recent[tuple[str, ...]](MAX_OBJECTS // 16)

    def of_type(self, resource: Resource) -> TypeMemory | None:
        if resource.name not in self.types and len(self.types) < MAX_TYPES:
            judged = self.view if self.view.sharded else BUILT_IN_VIEWS["by-namespace"]
            # A Lease is taken by name, and is never fenced, whatever the view's rule says.
            term = None if resource.name == LEASES else judged.shard_term(resource, ())
            self.types[resource.name] = TypeMemory(resource, term)
        return self.types.get(resource.name)

    def evidence(self, moment: float) -> Evidence:
        """Summarize what the clients have done since `moment`."""
        types = {name: _type_evidence(each, moment) for name, each in self.types.items()}
        for resource, namespace in self.visits.since(moment):
            types[resource].visited.add(digest(namespace))
        for resource, key, version, client in self.changes.since(moment):
            types[resource].changes.setdefault(digest(key), set()).add((version, client))
        return Evidence(
            view=self.view.name,
            sharded=self.view.sharded,
            clients={*self.watching, *self.clients.since(moment)},
            watching=set(self.watching),
            homes=set(map(digest, self.homes)),
            types={
                n: t for n, t in types.items() if t.watched or t.writes or t.visited or t.changes
            },
        )

    def log_once(self, finding: str, resource: str, name: str) -> None:
        """Log a name that the evidence may hold only as a digest. At most 60 lines a minute."""
        line = finding, resource, name
        if line not in self._logged and len(self._logged.since(time.monotonic() - 60)) < 60:
            self._logged.note(line)
            logs.info(f"advice: {finding}", view=self.view.name, resource=resource, name=name)


def digest(name: str) -> str:
    return f"{hash_name(name) >> 32:08x}"


def _type_evidence(memory: TypeMemory, moment: float) -> TypeEvidence:
    return TypeEvidence(
        resource=memory.resource.name,
        namespaced=memory.resource.namespaced,
        custom=memory.resource.origin is not Origin.BUILT_IN,
        key=memory.term.key if memory.term else WHOLE,
        watched=memory.open_watches > 0 or memory.last_watched >= moment,
        watched_everywhere=memory.watched_everywhere,
        drops_updates=memory.last_dropped_updates >= moment,
        writes=memory.writes.since(moment),
        writes_outside=len(memory.written_outside.since(moment)),
        hidden_at_home=memory.hidden_at_home >= moment,
    )
