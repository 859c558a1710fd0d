"""Asking every replica of the proxy for a document on its metrics port."""

import asyncio
import socket
from ipaddress import ip_address
from typing import TypeVar

import aiohttp
import msgspec
from yarl import URL

from proxy.kube.status import SetupError

T = TypeVar("T")

LOCAL_METRICS = "127.0.0.1:8081"
_SECONDS = 10


def ask_replicas(
    addresses: list[str] | None, page: str, reply_type: type[T], **query: str
) -> dict[str, T]:
    """Fail if any replica does not answer, since its clients would seem to be missing."""

    async def ask_all() -> dict[str, T]:
        urls = dict.fromkeys(
            url for each in addresses or [LOCAL_METRICS] for url in metrics_urls(each)
        )
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=_SECONDS)) as session:
            return {f"{u.authority}{u.path}".rstrip("/"): await ask(session, u) for u in urls}

    async def ask(session: aiohttp.ClientSession, url: URL) -> T:
        try:
            async with session.get(url / page, params=query) as reply:
                if reply.status == 422:
                    raise SetupError(f"{url.authority}: {await reply.text()}")
                reply.raise_for_status()
                return msgspec.json.decode(await reply.read(), type=reply_type)
        except (aiohttp.ClientError, TimeoutError, msgspec.DecodeError) as problem:
            cause = str(problem) or "timed out"
            raise SetupError(
                f"no status from {url}; is it a --metrics-listen address? {cause}"
            ) from None

    return asyncio.run(ask_all())


def metrics_urls(address: str) -> list[URL]:
    try:
        url = URL(address if "://" in address else f"http://{address}")
        return resolve_all(url)
    except (ValueError, OSError) as problem:
        raise SetupError(
            f"{address} is not a metrics address such as {LOCAL_METRICS}: {problem}"
        ) from None


def resolve_all(url: URL) -> list[URL]:
    """Return a URL for each address of the host, as a headless Service has one for each Pod."""
    found = socket.getaddrinfo(url.host, url.port, type=socket.SOCK_STREAM)
    hosts = {ip_address(each[4][0]) for each in found}
    # A replica that has both an IPv4 and an IPv6 address must not count twice.
    hosts = {host for host in hosts if host.version == min(each.version for each in hosts)}
    return [url.with_host(host) for host in sorted(map(str, hosts))] if len(hosts) > 1 else [url]
