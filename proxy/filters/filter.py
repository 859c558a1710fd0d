"""Everything that decides what one client is sent, as one value.

Equal filters give equal streams, which is what lets watchers share a group.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self, TypeVar

from proxy.filters.changes import OnChange
from proxy.filters.fields import FieldTerm, NamespaceTerm, NameTerm
from proxy.filters.paused import Mute, PausedTerm
from proxy.filters.shard import ShardTerm
from proxy.kube.labels import LabelTerm
from proxy.kube.record import Change, Event, EventType, Record
from proxy.kube.selectable import NODE_POSITION

Term = NamespaceTerm | NameTerm | FieldTerm | LabelTerm | ShardTerm | PausedTerm
UpdateFilter = OnChange | Mute
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Filter:
    terms: tuple[Term, ...] = ()
    """An object is visible while all of these match."""
    update_filters: tuple[UpdateFilter, ...] = ()
    """An update of a visible object is sent if all of these pass it."""
    coalesce: float = 0

    def matches(self, record: Record) -> bool:
        for term in self.terms:  # noqa: SIM110  A loop is twice as fast as all() here.
            if not term.matches(record):
                return False
        return True

    def select(self, records: Iterable[Record]) -> list[Record]:
        for term in self.terms:
            records = (
                term.select(records)
                if isinstance(term, ShardTerm)
                else filter(term.matches, records)
            )
        return list(records)

    @property
    def records_a_turn(self) -> int:
        """How many objects `select` may be given before the event loop needs a turn."""
        return 64 if self.of_type(PausedTerm) else 1024

    def event(self, change: Change) -> Event | None:
        """Entering the filter is ADDED, and leaving it is DELETED with the last visible state."""
        old, new = change.old, change.new
        was_visible = old is not None and self.matches(old)
        if new is not None and self.matches(new):
            if not was_visible:
                return Event(EventType.ADDED, new, change.rv)
            for update_filter in self.update_filters:
                if not update_filter.passes(change):
                    return None
            return Event(EventType.MODIFIED, new, change.rv)
        return Event(EventType.DELETED, old, change.rv) if old and was_visible else None

    def of_type(self, term_type: type[T]) -> list[T]:
        return [term for term in self.terms if isinstance(term, term_type)]

    def without_fields(self) -> Self:
        """For records that the API server has already selected by their fields."""
        return replace(self, terms=tuple(t for t in self.terms if not isinstance(t, FieldTerm)))

    def for_api_server(self) -> Self:
        """The part that a namespace, a label selector and a field selector express."""
        ours = ShardTerm | PausedTerm
        return type(self)(tuple(term for term in self.terms if not isinstance(term, ours)))

    @property
    def name(self) -> str | None:
        return next((term.value for term in self.of_type(NameTerm) if term.equal), None)

    @property
    def namespace(self) -> str | None:
        return next((term.value for term in self.of_type(NamespaceTerm) if term.equal), None)

    @property
    def node(self) -> str | None:
        on_node = (term for term in self.of_type(FieldTerm) if term.position == NODE_POSITION)
        return next((term.value for term in on_node if term.equal), None)

    @property
    def reads_documents(self) -> bool:
        return bool(self.update_filters or self.of_type(PausedTerm))

    @property
    def reads_pause_rules(self) -> bool:
        return any(isinstance(each, PausedTerm | Mute) for each in self.terms + self.update_filters)

    @property
    def needs_previous_state(self) -> bool:
        """Whether events cannot be told from the API server's own stream, one at a time."""
        return self.reads_documents or any(term.can_move for term in self.of_type(ShardTerm))

    @property
    def shard_selector(self) -> str:
        """The value for `metadata.shardInfo`, where one expression tells the whole truth."""
        shards = self.of_type(ShardTerm)
        return str(shards[0].to_selector() or "") if len(shards) == 1 else ""
