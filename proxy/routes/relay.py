"""The relay route: the API server answers the caller, and the proxy filters that answer."""

import asyncio
from urllib.parse import urlencode

import aiohttp
from aiohttp import web

from proxy.filters.filter import Filter
from proxy.filters.parameters import OWN_PARAMETERS
from proxy.kube.media import Format
from proxy.kube.record import Record
from proxy.kube.status import bad_parameter
from proxy.routes.call import Call
from proxy.routes.forward import Forwarder, own_request_headers
from proxy.routes.list import select
from proxy.routes.read import Read
from proxy.routes.stream import Stream
from proxy.upstream.client import LIST_SECONDS, Parameters, breaks_as_unreachable, failure
from proxy.upstream.reading import PAGE_SIZE, next_page
from proxy.wire.codec import ListMeta, Page
from proxy.wire.relayed import relay_codec

_REQUESTS_A_PAGE = 64
"""A page is filled with matches by at most this many requests. After that it may be short."""


class Relay:
    def __init__(
        self, call: Call, read: Read, output: Format, wanted: Filter, forwarder: Forwarder
    ) -> None:
        include_object = call.query.get("includeObject")
        if include_object not in ("", "None", "Metadata", "Object"):
            problem = f"{include_object!r} is not None, Metadata or Object"
            raise bad_parameter("includeObject", problem, "Metadata")
        self.filter = wanted
        self.codec = relay_codec(read.resource, output, include_object)
        self.stream = Stream(call, output.content_type(watch=read.options.watch), read.supervisor)
        given = {name: call.query.get(name) for name, _ in call.query.pairs}
        self.parameters: dict[str, str | int] = {
            **{name: value for name, value in given.items() if name not in OWN_PARAMETERS},
            **read.selection.selectors,
            **self.codec.parameters,
            "pretty": "false",
        }
        self._call = call
        self._read = read
        self._forwarder = forwarder
        self._warnings: list[str] = []

    async def list(self) -> web.StreamResponse:
        """Ask for as many objects as the page has room for, so the last token is the right one."""
        options, parameters = self._read.options, self.parameters.copy()
        if options.rv and not (options.exact or options.continued):
            parameters["resourceVersionMatch"] = "NotOlderThan"  # With a limit, it would be Exact.
        kept: list[Record] = []
        requests = 0
        while True:
            parameters["limit"] = options.limit - len(kept) if options.limit else PAGE_SIZE
            page = await self.page(parameters)
            kept += await select(self.filter, [*page.records])
            requests += 1
            full = options.limit and (len(kept) >= options.limit or requests == _REQUESTS_A_PAGE)
            if full or not page.meta.next_page:
                break
            parameters = next_page(parameters, page.meta.next_page)
        meta = ListMeta(page.meta.version, page.meta.next_page, self.filter.shard_selector)
        if self._read.supervisor and meta.version.isdecimal():
            self._read.supervisor.listed(int(meta.version))
        await self.stream.begin(self._warnings)
        await self.stream.write_all(self.codec.list(meta, kept))
        return self.stream.response

    async def page(self, parameters: Parameters, path: str = "") -> Page:
        with breaks_as_unreachable():
            async with asyncio.timeout(LIST_SECONDS), await self.ask(parameters, path) as reply:
                self._warnings = reply.headers.getall("Warning", [])
                return self.codec.page(await reply.read())

    async def ask(self, parameters: Parameters, path: str = "") -> aiohttp.ClientResponse:
        """Send a GET as the caller, by default for the path that it asked for."""
        call = self._call
        headers = own_request_headers(call, self.codec.accept)
        target = f"{path or call.path}?{urlencode(parameters)}"
        with breaks_as_unreachable():
            async with asyncio.timeout(LIST_SECONDS):
                reply = await self._forwarder.send(call, "GET", target, headers)
                if reply.status == 200:
                    return reply
                async with reply:
                    raise await failure(reply)
