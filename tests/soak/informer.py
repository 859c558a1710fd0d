"""A client that lists, watches and resumes on any replica, and holds all it gets to the truth."""

import asyncio
from contextlib import suppress

import aiohttp

from proxy.kube.media import JSON
from tests.soak.truth import Event, Item
from tests.support.client import (
    STREAMING_LIST,
    Reply,
    ends_initial_events,
    read_events,
    read_reply,
    version,
)

_RETRIED = (429, 500, 502, 503, 504)
_EXACT = {"resourceVersionMatch": "Exact"}
_BACKOFF_SECONDS = 0.5
_FURTHEST_REWIND = 60
"""In changes. It is more than the smaller replica's history holds."""


class Wrong(Exception):
    """Its arguments are the kind of mistake and the details."""


class Refused(Exception):
    def __init__(self, code, status):
        if code not in (410, *_RETRIED):
            raise Wrong(f"a {code}, which a client takes for an answer", status)
        self.code = code


class _WebSocket:
    """Stands in for the reply to an ordinary watch."""

    status, content_type = 200, JSON

    def __init__(self, socket):
        self._socket = socket
        self.headers = socket._response.headers

    @classmethod
    async def open(cls, client, path, parameters):
        try:
            options = {"params": parameters, "origin": "https://localhost"}
            return cls(await client.session.ws_connect(client.url + path, **options))
        except aiohttp.WSServerHandshakeError as refusal:
            raise Refused(refusal.status, refusal.message) from None

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self._socket.close()

    async def events(self):
        async for message in self._socket:
            if message.type is aiohttp.WSMsgType.TEXT:
                yield len(message.data), message.json()


class Informer:
    def __init__(self, rig, interest):
        self.interest = interest
        self.position = 0
        """It has been sent all up to this RV. With 0 it must list."""
        self.proven = 0
        """The RV of the last event that came by the usual route."""
        self.last_reply = ""
        self._rig, self._truth = rig, rig.truths[interest.resource]
        self._chance = rig.chance(str(interest))
        self._path = interest.prefix + self._truth.collection.within(interest.namespace).path
        self._superseded = {}
        """Updates that `coalesce` left out, until a later event for their object makes it right."""

    async def run(self):
        while True:
            try:
                await self._turn()
                continue
            except Refused as refusal:
                self._rig.tally.refusals[refusal.code] += 1
                if refusal.code == 410:
                    self.position = 0
            except aiohttp.ClientError:
                self._rig.tally.refusals["broken connection"] += 1
            except Wrong as wrong:
                kind, details = wrong.args
                self._rig.tally.fail(kind, f"{self.interest}: {details}; {self.last_reply}")
                self.position = 0
            await asyncio.sleep(_BACKOFF_SECONDS)

    async def _turn(self):
        whim = self._chance.random() if self._rig.stormy else 1
        if whim < 0.15 and self.position:
            self._start_at(self._earlier_version())
        if self.position and not 0.15 <= whim < 0.35:
            return await self._watch(resourceVersion=self.position)
        self.position = 0
        newest, earlier = self._rig.acknowledged[self.interest.resource], self._earlier_version()
        match self._chance.randrange(6):
            case 0 if self.interest.form != "table":
                return await self._watch(at_least=newest, **STREAMING_LIST)
            case 1:
                return await self._list(0, resourceVersion=0)
            case 2:
                return await self._list(newest, limit=self._chance.randint(2, 8))
            case 3:
                return await self._list(newest, resourceVersion=newest)
            case 4:
                return await self._list(earlier, resourceVersion=earlier, **_EXACT)
        return await self._list(newest)

    def _earlier_version(self):
        return self._chance.choice(self._truth.changes[-_FURTHEST_REWIND:]).rv

    def _start_at(self, rv):
        self.position, self._superseded = rv, {}

    async def _open(self, **parameters):
        name, client = self._chance.choice(list(self._rig.readers.items()))
        headers = {"Accept": self.interest.accept(watch="watch" in parameters)}
        self.last_reply = f"asked the {name} replica with {parameters}"
        parameters |= self.interest.parameters
        if self.interest.websocket and "watch" in parameters:
            reply = await _WebSocket.open(client, self._path, parameters)
        else:
            reply = await client.open(self._path, headers=headers, **parameters)
        self.last_reply += f", and got {reply.status} by {reply.headers.get('Shardwatch-Route')}"
        if reply.status != 200:
            raise Refused(reply.status, (await read_reply(reply)).body)
        return reply

    async def _list(self, at_least, **parameters):
        documents, versions = [], set()
        while True:
            reply = await self._open(**parameters)
            page = await read_reply(reply)
            documents += _documents(page.body) if self.interest.form == "table" else page.items
            versions.add(page.rv)
            if not (token := page.body["metadata"].get("continue")):
                break
            parameters = {"limit": parameters["limit"], "continue": token}
        if len(versions) > 1 or ("resourceVersionMatch" in parameters and page.rv != at_least):
            raise Wrong("a list at the wrong RV", versions)
        await self._check_list(list(map(Item.of, documents)), page.rv, at_least, reply)

    async def _watch(self, at_least=0, **parameters):
        """Half of the watches last until a fault ends them, so that one that hangs is noticed."""
        ending, seconds = self._chance.random(), self._chance.randint(1, 12)
        if ending < 0.25:
            parameters["timeoutSeconds"] = seconds
        reply = await self._open(watch=1, **parameters | {"allowWatchBookmarks": "true"})
        async with reply:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds if ending > 0.75 else None):
                    await self._read(reply, at_least)
        await asyncio.sleep(0.05)

    async def _read(self, reply, at_least):
        initial = []
        async for _, event in reply.events() if self.interest.websocket else read_events(reply):
            kind, document = event["type"], event["object"]
            if kind == "ERROR":
                raise Refused(document["code"], document)
            if ends_initial_events(event) and not self.position:
                await self._check_list(initial, version(document), at_least, reply)
            elif kind == "BOOKMARK" and self.position:
                await self._check_bookmark(version(document))
            elif self.position:
                [item] = map(Item.of, _documents(document))
                await self._check_event(Event(kind, item), reply)
            elif kind == "ADDED":
                initial.append(Item.of(document))
            else:
                raise Wrong("initial events that are not all ADDED", event)
            if self.position and not self._rig.stormy and _route(reply) != self.interest.route:
                return  # It fell back during a fault, and a real watch would time out in the end.
            await self._rig.reading[self.interest.resource].wait()

    async def _check_list(self, items, rv, at_least, reply):
        if rv < at_least:
            raise Wrong("a stale list", f"it is at {rv}, before the write at {at_least}")
        await self._truth.reach(rv)
        state = self._truth.state_at(rv)
        expected = {key: item for key, item in state.items() if self.interest.sees(item)}
        for item in items:
            if not (true := expected.pop(item.key, None)):
                raise Wrong("a leaked or repeated object", f"{item} in the list at {rv}")
            self._compare(item, true)
        if expected:
            raise Wrong("a lost object", f"the list at {rv} lacks {sorted(expected)}")
        self._start_at(rv)
        self._rig.tally.lists[_route(reply)] += 1

    async def _check_bookmark(self, rv):
        if rv < self.position:
            raise Wrong("a bookmark that goes back", f"{rv} after {self.position}")
        if skipped := [*await self._due(rv), *self._superseded.values()]:
            raise Wrong("a lost event", f"the bookmark at {rv} skips {skipped[0]}")
        self.position = rv
        self._rig.tally.bookmarks += 1

    async def _check_event(self, event, reply):
        rv = event.item.rv
        if rv <= self.position:
            raise Wrong("a repeated or late event", f"{event} after {self.position}")
        due = await self._due(rv)
        if not due or (due[-1].type, due[-1].item.rv) != (event.type, rv):
            raise Wrong("a leaked event", f"{event} is not among {list(map(str, due))}")
        self._compare(event.item, due.pop().item)
        for skipped in due:
            if skipped.type != "MODIFIED" or "coalesce" not in self.interest.parameters:
                raise Wrong("a lost event", f"{event} skips {skipped}")
            self._superseded[skipped.item.key] = skipped
        self._superseded.pop(event.item.key, None)
        self.position = rv
        self._rig.tally.events[_route(reply)] += 1
        if _route(reply) == self.interest.route:
            self.proven = rv

    async def _due(self, rv):
        await self._truth.reach(rv)
        changes = self._truth.between(self.position, rv)
        return [event for change in changes if (event := change.event_for(self.interest))]

    def _compare(self, item, true):
        # One list's pages may come in both encodings, and only JSON is read to the last field.
        whole = bool(item.digest) and self.interest.form in ("json", "protobuf")
        if not item.same_as(true, whole=whole):
            raise Wrong("a wrong object", f"{item} in place of {true}")


def _documents(document):
    if document.get("kind") == "Table":
        return [row["object"] for row in document["rows"] or []]
    return [document]


def _route(reply):
    return Reply(reply.status, reply.headers, {}).route


async def intrude(rig, interests):
    """Ask as a user with no rights. Whatever goes wrong, the answer is never a success."""
    chance = rig.chance("intruder")
    while True:
        await asyncio.sleep(chance.uniform(0, 2))
        interest, client = chance.choice(interests), chance.choice(rig.intruders)
        path = interest.prefix + rig.truths[interest.resource].collection.everywhere
        asked = interest.parameters | {"watch": chance.randrange(2), "resourceVersion": 0}
        with suppress(aiohttp.ClientError):
            async with await client.open(path, **asked) as reply:
                if reply.ok:
                    rig.tally.fail("a read that RBAC forbids", f"{path} with {asked}")
                else:
                    await reply.read()
