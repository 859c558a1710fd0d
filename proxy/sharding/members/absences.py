"""The informers of one type that have no watch open, and are expected to open one.

An informer that is in backoff looks the same as one that has stopped for good. So a handover waits
for each for a limited time, and remembers having given up.
"""

from dataclasses import dataclass

InformerKey = tuple[str, str, str]
"""The namespace and the selectors, which tell one informer of a type from another."""

_MOST = 1024


@dataclass(eq=False, slots=True)
class _Absence:
    key: InformerKey | None
    """None for one that is known only from the stored state."""
    until: float
    listed_rv: int = 0
    """Set where all that was seen is a LIST, which need not be an informer's."""


class Absences:
    def __init__(self) -> None:
        self._open: list[_Absence] = []
        self._gave_up = False

    def begin(self, key: InformerKey | None, until: float, listed_rv: int = 0) -> None:
        if len(self._open) < _MOST:
            self._open.append(_Absence(key, until, listed_rv))

    def prolong(self, key: InformerKey, until: float, listed_rv: int = 0) -> None:
        """Expect an informer that may be expected already."""
        if known := self._find(key):
            known.until = max(known.until, until)
            known.listed_rv = known.listed_rv and listed_rv
        else:
            self.begin(key, until, listed_rv)

    def end(self, key: InformerKey) -> None:
        if known := self._find(key):
            self._open.remove(known)

    def count(self, now: float, *, listed_before: int = 1) -> int:
        """A mere LIST counts only if it is older than `listed_before`."""
        self._drop_overdue(now)
        return sum(each.listed_rv < listed_before for each in self._open)

    def was_given_up(self, key: InformerKey, now: float) -> bool:
        """Whether an informer that turns up may be one for which a handover stopped waiting."""
        self._drop_overdue(now)
        return self._gave_up and not self._find(key)

    def _drop_overdue(self, now: float) -> None:
        waiting = [each for each in self._open if now < each.until]
        self._gave_up |= len(waiting) < len(self._open)
        self._open = waiting

    def _find(self, key: InformerKey) -> _Absence | None:
        return next((each for k in (key, None) for each in self._open if each.key == k), None)
