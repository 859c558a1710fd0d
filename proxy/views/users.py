"""Which views a user has, had, or has on another replica.

Such a user sees other objects at the same paths, and its requests do not say which view it listed
under. So they are all subject to that view's epochs.
"""

from collections import defaultdict
from collections.abc import Iterable

from proxy.config.model import Config
from proxy.filters.views import PAUSE_RULES, View
from proxy.kube.patterns import matches
from proxy.routes.watches import Watches


class KnownUsers:
    def __init__(self, config: Config, watches: Watches) -> None:
        self._config = config
        self._watches = watches
        self._patterns = defaultdict[str, set[str]](set)
        """By the view's name, all that its `users` has held."""

    def add(self, view_name: str, patterns: Iterable[str]) -> bool:
        """Return whether any is new. Those users' watches end, as no epoch has admitted them."""
        if new := set(patterns) - self._patterns[view_name]:
            self._patterns[view_name] |= new
            self._watches.end_unviewed(lambda user: any(matches(each, user) for each in new))
        return bool(new)

    def views_of(self, user_name: str) -> list[View]:
        return [
            view
            for name, patterns in self._patterns.items()
            if any(matches(each, user_name) for each in patterns) and (view := self.view(name))
        ]

    def view(self, name: str) -> View | None:
        """As configured. For its users, a view that the file lacks is one with no rules."""
        if name == PAUSE_RULES.name:
            return PAUSE_RULES
        return self._config.views.get(name) or (View(name) if self._patterns.get(name) else None)
