"""When a replica may coordinate. No clock is compared with another: each times what it has seen."""

from dataclasses import dataclass

from proxy.sharding.members.rules.member import NEVER

LEASE_SECONDS = 6
RENEW_SECONDS = 1
_VALID_SECONDS = 4.5
"""The rest of the Lease is for the last writes that it admitted to land."""


@dataclass(slots=True)
class Tenure:
    valid_until: float = NEVER
    _version: str = ""
    _free_at: float = NEVER

    def note_renewal(self, sent_at: float) -> None:
        self.valid_until = sent_at + _VALID_SECONDS

    def note_sighting(self, version: str, *, held: bool, now: float) -> None:
        if version != self._version:
            self._version, self._free_at = version, now + LEASE_SECONDS if held else NEVER

    def may_take_over(self, now: float) -> bool:
        return now >= self._free_at
