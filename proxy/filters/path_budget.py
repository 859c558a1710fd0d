"""A limit on the `onChange` paths that the watchers of one type can have evaluated."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from proxy.filters.changes import OnChange
from proxy.filters.filter import Filter
from proxy.kube.status import too_many_requests

PATHS_PER_USER = 256
PATHS_PER_TYPE = 1024


class PathBudget:
    """Watches with the same set of paths share its work, so each set counts once."""

    def __init__(self) -> None:
        self._all: Counter[OnChange] = Counter()
        self._by_user: defaultdict[str, Counter[OnChange]] = defaultdict(Counter)

    @contextmanager
    def admit(self, user: str, wanted: Filter) -> Iterator[None]:
        """Count a watch's paths while it runs, or raise 429."""
        sets = Counter(each for each in wanted.update_filters if isinstance(each, OnChange))
        if not sets:
            yield
            return
        for others, limit, whose in (
            (self._by_user.get(user, ()), PATHS_PER_USER, "one user's or one namespace's watches"),
            (self._all, PATHS_PER_TYPE, "all watches"),
        ):
            if _paths({*others, *sets}) > limit:
                raise too_many_requests(
                    f"{whose} of a resource may have {limit} onChange paths at a time; "
                    "watches with the same paths count once"
                )
        self._all += sets
        self._by_user[user] += sets
        try:
            yield
        finally:
            self._all -= sets
            self._by_user[user] -= sets
            if not self._by_user[user]:
                del self._by_user[user]


def _paths(sets: Iterable[OnChange]) -> int:
    return sum(len(each.paths) for each in sets)
