"""A small Kubernetes client for driving the sandbox, directly or through the proxy."""

import asyncio
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import aiohttp
import msgspec
from prometheus_client.parser import text_string_to_metric_families
from yarl import URL

from proxy.certificates import KeyFiles
from proxy.kube.media import JSON
from proxy.kube.status import ApiError

T = TypeVar("T")
R = TypeVar("R")

_MERGE_PATCH = "application/merge-patch+json"
_LONGEST_LINE = 2**24


class Event(NamedTuple):
    type: str
    item: Any
    size: int


Events = AsyncGenerator[Event, None]


class Api:
    def __init__(
        self, url: str, ca_file: Path, token: str = "", *, certificate: KeyFiles | None = None
    ) -> None:
        self.url = url
        tls = ssl.create_default_context(cafile=ca_file)
        tls.set_ecdh_curve("X25519")  # As Go offers. OpenSSL may start with a far dearer one.
        if certificate:
            tls.load_cert_chain(certificate.certificate, certificate.key)
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=tls),
            headers={"Authorization": f"Bearer {token}"} if token else {},
            skip_auto_headers=["Accept-Encoding"],
            timeout=aiohttp.ClientTimeout(total=None),
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.session.close()

    async def open(
        self,
        path: str,
        *,
        method: str = "GET",
        body: Any = None,
        headers: Any = None,
        **parameters: Any,
    ) -> aiohttp.ClientResponse:
        """Send a request, and return the reply whatever its status. `path` is sent as it is."""
        if body is not None and not isinstance(body, bytes):
            body = msgspec.json.encode(body)
            headers = {"Content-Type": _MERGE_PATCH if method == "PATCH" else JSON} | (
                headers or {}
            )
        return await self.session.request(
            method,
            URL(self.url + path, encoded=True),
            params=parameters,
            data=body,
            headers=headers,
            allow_redirects=False,
        )

    async def call(self, method: str, path: str, body: Any = None, **parameters: Any) -> Any:
        reply = await self.open(path, method=method, body=body, **parameters)
        content = await reply.read()
        if not reply.ok:
            raise ApiError.from_status(content, reply.status)
        return msgspec.json.decode(content)

    async def get(self, path: str, **parameters: Any) -> Any:
        return await self.call("GET", path, **parameters)

    async def create(self, path: str, body: Any) -> Any:
        return await self.call("POST", path, body)

    async def patch(self, path: str, body: Any, **parameters: Any) -> Any:
        return await self.call("PATCH", path, body, **parameters)

    async def delete(self, path: str, **parameters: Any) -> Any:
        return await self.call("DELETE", path, gracePeriodSeconds=0, **parameters)

    async def events(self, path: str, rv: str, **parameters: Any) -> Events:
        """Open a watch that is resumed whenever it ends, as it does if its reader falls behind."""
        parameters |= {"watch": 1, "allowWatchBookmarks": 1}

        async def open_from(rv: str) -> aiohttp.ClientResponse:
            reply = await self.open(path, resourceVersion=rv, **parameters)
            if not reply.ok:
                raise ApiError.from_status(await reply.read(), reply.status)
            return reply

        async def read(reply: aiohttp.ClientResponse, rv: str) -> Events:
            while True:
                async with reply:
                    async for line in lines(reply):
                        event = msgspec.json.decode(line)
                        item = event["object"]
                        if event["type"] == "ERROR":
                            raise ApiError.from_status(msgspec.json.encode(item), item["code"])
                        rv = item["metadata"]["resourceVersion"]
                        yield Event(event["type"], item, len(line))
                reply = await open_from(rv)

        return read(await open_from(rv), rv)

    async def create_namespace(self, name: str) -> None:
        await self.create("/api/v1/namespaces", {"metadata": {"name": name}})

    async def revision(self) -> str:
        return str((await self.get("/api/v1/namespaces", limit=1))["metadata"]["resourceVersion"])

    async def metric(self, name: str, *, url: str = "", **labels: str) -> float:
        """Sum the samples that have these labels, from this server or from another's URL."""
        async with self.session.get(f"{url or self.url}/metrics", raise_for_status=True) as reply:
            lines = [line for line in (await reply.text()).splitlines() if line.startswith(name)]
        families = text_string_to_metric_families("\n".join(lines))
        samples = (sample for family in families for sample in family.samples)
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    async def open_watches(self, plural: str) -> int:
        """How many watches of a resource the API server says that it is serving."""
        return int(
            await self.metric("apiserver_longrunning_requests", verb="WATCH", resource=plural)
        )


async def lines(reply: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    while line := await reply.content.readline(max_line_length=_LONGEST_LINE):
        yield line


async def in_parallel(
    work: Callable[[T], Awaitable[R]], items: Iterable[T], *, at_once: int = 16
) -> list[R]:
    slots = asyncio.Semaphore(at_once)

    async def one(item: T) -> R:
        async with slots:
            return await work(item)

    return await asyncio.gather(*map(one, items))
