"""Every gate that this replica knows, and what they say about a seat."""

import asyncio

from cachetools import LRUCache, TTLCache

from proxy import logs
from proxy.kube.status import ApiError, unavailable
from proxy.leases.gate import HOLDER_PREFIX, Gate, Holder
from proxy.leases.seat import Seat
from proxy.upstream.client import Request

_MAX_GATES = 4096
"""A pattern in `leases` lets clients name any number of gates. A forgotten gate is read again."""
_UNREADABLE_SECONDS = 3
"""How long a leader waits for a read of the gate, before it goes on without the answer."""
_WARN_SECONDS = 30


class Gates:
    def __init__(self, as_proxy: Request) -> None:
        """Gates are read as the proxy: a controller often elects and works as different users."""
        self._as_proxy = as_proxy
        self._gates = LRUCache[tuple[str, str], Gate](_MAX_GATES)
        self._unreadable: TTLCache[tuple[Gate, Holder], bool] = TTLCache(
            _MAX_GATES, _UNREADABLE_SECONDS
        )
        self._warned: TTLCache[Gate, bool] = TTLCache(_MAX_GATES, _WARN_SECONDS)

    def get(self, namespace: str, name: str) -> Gate:
        if (namespace, name) not in self._gates:
            self._gates[namespace, name] = Gate(namespace, name)
        return self._gates[namespace, name]

    def surely_leads(self, seat: Seat) -> bool:
        return any(gate.is_held_by(seat.holder) for gate in self._of(seat))

    async def held_by_rivals(self, seat: Seat) -> list[Gate]:
        """The gates that another set holds. Empty if this seat's set holds any of the view's."""
        if self.surely_leads(seat):
            return []
        gates, holder = self._of(seat), seat.holder
        for gate in gates:
            await self._look(gate, holder)
        if any(gate.leader and gate.leader.is_same_set(holder) for gate in gates):
            return []
        return [gate for gate in gates if gate.leader]

    async def held_under_other_rules(self, seat: Seat) -> Gate | None:
        """A gate that is held by shards of this view which divide objects differently."""
        for gate in await self.held_by_rivals(seat):
            rival, of_this_view = gate.leader, f"{HOLDER_PREFIX}{seat.view.name}/"
            if (
                rival
                and rival.identity.startswith(of_this_view)
                and rival.divides_differently(seat.holder)
            ):
                return gate
        return None

    def _of(self, seat: Seat) -> list[Gate]:
        """The view's gates. For a pattern, those that match and that this replica has seen held."""
        view = seat.view
        gates = [self.get(*lease) for lease in sorted(view.leases) if "*" not in lease[1]]
        if len(gates) < len(view.leases):
            held = [gate for gate in self._gates.values() if gate.leader and gate not in gates]
            gates += (gate for gate in held if view.lists_lease(gate.namespace, gate.name))
        return gates

    async def _look(self, gate: Gate, holder: Holder) -> None:
        """If the gate cannot be read, the set that held it last goes on, as a leader would."""
        if (gate, holder) in self._unreadable:
            return
        led = gate.was_last_held_by(holder)
        try:
            async with asyncio.timeout(_UNREADABLE_SECONDS if led else None):
                await gate.look(holder, self._as_proxy)
            return
        except TimeoutError:
            pass
        except ApiError as error:
            if error.code == 403:
                self._warn_of_missing_right(gate)
            elif not led:
                trouble = unavailable(f"shardwatch could not read the Lease {gate}")
                raise (error if error.code == 429 else trouble) from None
        self._unreadable[gate, holder] = True

    def _warn_of_missing_right(self, gate: Gate) -> None:
        if gate not in self._warned:
            self._warned[gate] = True
            logs.warning(
                "the proxy may not get this Lease, so it cannot refuse a deposed leader's writes",
                lease=str(gate),
            )
