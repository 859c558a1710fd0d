"""Which views a user has had.

A user who is no longer among a view's `users` sees other objects at the same paths, and its
requests no longer say which view it listed under. So they stay subject to that view's terms.
"""

import asyncio
from collections import defaultdict

from proxy import logs
from proxy.config.model import Config
from proxy.filters.views import View, matches_user
from proxy.kube.status import ApiError
from proxy.leases.requests import LeaseRequest
from proxy.views.lease import is_transient, recorded_terms
from proxy.waiting import shared_task

_PATIENCE_SECONDS = 3
_RETRY_SECONDS = 2


class FormerUsers:
    def __init__(self, request: LeaseRequest, namespace: str, config: Config) -> None:
        self._request = request
        self._namespace = namespace
        self._config = config
        self._patterns = defaultdict[str, set[str]](set)
        """By the view's name, all that its `users` has held."""
        self._reading: asyncio.Task[None] | None = None

    async def recall(self) -> None:
        """Do this before serving, and after a reload. Trouble upstream delays it only briefly."""
        for view in self._config.views.values():
            self._patterns[view.name].update(view.users)
        if not self._reading or self._reading.done():
            self._reading = shared_task(self._read_leases())
        done, _ = await asyncio.wait([self._reading], timeout=_PATIENCE_SECONDS)
        if not done:
            logs.warning("cannot list the views' Leases yet", namespace=self._namespace)

    def views_of(self, user_name: str) -> list[View]:
        return [
            view
            for name, patterns in self._patterns.items()
            if any(matches_user(each, user_name) for each in patterns) and (view := self.view(name))
        ]

    def view(self, name: str) -> View | None:
        """As configured. For its former users, a view that was removed lives on with no rules."""
        return self._config.views.get(name) or (View(name) if self._patterns.get(name) else None)

    async def _read_leases(self) -> None:
        while True:
            try:
                terms = await recorded_terms(self._request, self._namespace)
            except ApiError as error:
                if not is_transient(error):
                    return  # A proxy that may not read these Leases has recorded nothing in them.
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                for name, term in terms.items():
                    self._patterns[name].update(term.users)
                return
