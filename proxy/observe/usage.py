"""Counting what each client reads, for `shardwatch top`.

Each request counts its own bytes and events as they are sent. They are added to the client's
totals once, when the request ends. A report adds the open watches to those totals.
"""

import time
import uuid
from collections import OrderedDict
from collections.abc import Iterable

import msgspec
from aiohttp import web

from proxy.filters.parameters import OWN_PARAMETERS
from proxy.kube.media import JSON
from proxy.kube.status import forbidden, unauthorized
from proxy.observe.usage_report import TOP_PATH, ClientUsage, UsageReport, WatchUsage
from proxy.reasons import Reason
from proxy.routes.ask import as_caller
from proxy.routes.call import Call, Route
from proxy.routes.forward import Forwarder
from proxy.routes.watches import Watches
from proxy.waiting import give_way

MAX_USERS = 8192
"""Past this, the totals of the user who has been quiet for longest are dropped."""
MAX_PROGRAMS = 16
"""For each user. A client chooses its own User-Agent, so further ones count as `OTHER_PROGRAMS`."""
OTHER_PROGRAMS = "(other programs)"
REMEMBER_SECONDS = 1800
"""A user with no open watch is forgotten this long after their last read."""
_LONGEST_TEXT = 256
_ENTRIES_A_TURN = 200
_FILTERS = {*OWN_PARAMETERS, "labelSelector", "fieldSelector"}
_ACCESS_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


class _UserTotals(msgspec.Struct):
    programs: dict[str, ClientUsage] = {}
    last_active: float = 0


class Usage:
    def __init__(self, watches: Watches, forwarder: Forwarder) -> None:
        self._watches = watches
        self._forwarder = forwarder
        self._replica = str(uuid.uuid4())
        self._users = OrderedDict[str, _UserTotals]()
        """The user who has been quiet for longest comes first."""

    def read_ended(self, call: Call, sent_bytes: int) -> None:
        totals = self._totals_of(call)
        _add_read(totals, call, sent_bytes)
        totals.lists += call.info.verb == "list"

    async def serve(self, call: Call) -> web.Response:
        await self._authorize(call)
        call.note_route(Route.CACHE, Reason.TOP)
        return web.Response(body=msgspec.json.encode(await self._report()), content_type=JSON)

    async def _authorize(self, call: Call) -> None:
        """The API server judges the caller's own credentials, whatever kind they are."""
        if call.caller.anonymous:
            raise unauthorized()
        question = {"spec": {"nonResourceAttributes": {"verb": "get", "path": TOP_PATH}}}
        review = await as_caller(self._forwarder, call)("POST", _ACCESS_REVIEWS, question)
        if not review["status"]["allowed"]:
            raise forbidden(
                f"this user may not see the proxy's clients. That needs a ClusterRole with the "
                f"verb `get` on the nonResourceURL {TOP_PATH}",
                {},
            )

    async def _report(self) -> UsageReport:
        """A client appears once with its totals, and once more for each of its open watches."""
        watches = [call for call in self._watches.calls() if call.response]
        self._forget_quiet_users(watching=map(_user_name, watches))
        # The totals are copied first, or a watch that ends meanwhile would count twice.
        programs = (each for user in self._users.values() for each in user.programs.values())
        clients = [msgspec.structs.replace(each, routes=dict(each.routes)) for each in programs]
        for position, call in enumerate(watches, 1):
            totals = self._totals_of(call)
            watch = _describe_watch(call)
            clients.append(
                ClientUsage(totals.user, totals.program, watches=1, open_watches=[watch])
            )
            _add_read(clients[-1], call, watch.bytes)
            if position % _ENTRIES_A_TURN == 0:
                await give_way()
        return UsageReport(self._replica, clients)

    def _forget_quiet_users(self, *, watching: Iterable[str]) -> None:
        horizon = time.monotonic() - REMEMBER_SECONDS
        quiet = {name for name, user in self._users.items() if user.last_active < horizon}
        for name in quiet.difference(watching):
            del self._users[name]

    def _totals_of(self, call: Call) -> ClientUsage:
        name, program = _user_name(call), _as_text(call.program)
        if not (user := self._users.get(name)):
            user = self._users[name] = _UserTotals()
            if len(self._users) > MAX_USERS:
                self._users.popitem(last=False)
        self._users.move_to_end(name)
        user.last_active = time.monotonic()
        if program not in user.programs and len(user.programs) >= MAX_PROGRAMS:
            program = OTHER_PROGRAMS
        if program not in user.programs:
            user.programs[program] = ClientUsage(name, program)
        return user.programs[program]


def _user_name(call: Call) -> str:
    return _as_text(user.name) if (user := call.outcome.user) else ""


def _add_read(usage: ClientUsage, call: Call, sent_bytes: int) -> None:
    route = str(call.outcome.route)
    usage.bytes += sent_bytes
    usage.events += call.outcome.streamed_events
    usage.routes[route] = usage.routes.get(route, 0) + 1


def _describe_watch(call: Call) -> WatchUsage:
    filters = "&".join(f"{name}={value}" for name, value in call.query.pairs if name in _FILTERS)
    view = call.viewpoint.prefix if call.viewpoint else ""
    texts = call.info.resource, call.info.namespace, view, filters
    resource, namespace, view, filters = (_as_text(each[:_LONGEST_TEXT]) for each in texts)
    route, reason = str(call.outcome.route), str(call.outcome.reason)
    return WatchUsage(resource, namespace, view, filters, route, reason, 1, call.sent_bytes)


def _as_text(value: str) -> str:
    """A header may hold bytes that are not UTF-8, which JSON cannot carry."""
    return value.encode(errors="backslashreplace").decode()
