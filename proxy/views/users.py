"""Which views list a user in their `users`: now, earlier, or on another replica.

A user who gains or loses a view sees other objects at the same paths. Its requests do not say which
view it listed under, so they must all be checked against the epochs of each such view.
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
        """For each view, every pattern that its `users` has ever held."""

    def add(self, view_name: str, patterns: Iterable[str]) -> bool:
        """Return whether any pattern is new. If so, end its users' watches, which lack the view."""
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
        """A view that was removed from the config counts, for its users, as one with no rules."""
        if name == PAUSE_RULES.name:
            return PAUSE_RULES
        return self._config.views.get(name) or (View(name) if self._patterns.get(name) else None)
