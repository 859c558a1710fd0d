"""A fixed shard's requests, other than LIST and WATCH."""

from dataclasses import dataclass

from aiohttp import web

from proxy.leases.copies import Leases
from proxy.leases.seat import Seat
from proxy.routes.call import Call
from proxy.views.definitions import Definitions


@dataclass(frozen=True, slots=True)
class FixedShards:
    leases: Leases
    definitions: Definitions

    async def forward(self, call: Call, seat: Seat) -> web.StreamResponse:
        if not (write := await self.leases.read_write(call, seat)):
            return await self.leases.pass_on(call, seat)
        if write.holder:
            await self.leases.hold_gate(write)
            await self.definitions.prepare_to_lead(seat.view)
        return await self.leases.send(write)
