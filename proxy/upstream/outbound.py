"""Which outbound proxy, if any, kubectl would use to reach a cluster."""

import os
from contextlib import suppress
from ipaddress import ip_address, ip_network

from yarl import URL

from proxy.kube.status import SetupError

_SCHEMES = ("http", "https", "socks5", "socks5h")


def outbound_proxy(server: URL, proxy_url: str) -> URL | None:
    """The cluster's `proxy-url`, else HTTPS_PROXY unless NO_PROXY exempts the server."""
    if proxy_url:
        return _parse("proxy-url", proxy_url)
    given = _variable("HTTPS_PROXY")
    if not given or _is_exempt(server, _variable("NO_PROXY")):
        return None
    return _parse("HTTPS_PROXY", given if "://" in given else f"http://{given}")


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _parse(source: str, text: str) -> URL:
    with suppress(ValueError):
        if (url := URL(text)).scheme in _SCHEMES and url.host:
            return url
    # The value is not quoted, as it may hold a password.
    raise SetupError(f"{source} must be an http://, https:// or socks5:// URL")


def _is_exempt(server: URL, no_proxy: str) -> bool:
    """Go's rules. Python's own know no CIDR ranges, and do not exempt loopback."""
    host = server.raw_host or ""
    entries = filter(None, (each.strip().lower() for each in no_proxy.split(",")))
    always = ("127.0.0.0/8", "::1")
    return host == "localhost" or any(
        _matches(entry, host, server.port) for entry in (*always, *entries)
    )


def _matches(entry: str, host: str, port: int | None) -> bool:
    if entry == "*":
        return True
    name, _, wanted_port = entry.rpartition(":")
    if name and (name.endswith("]") or ":" not in name):
        if wanted_port != str(port):
            return False
        entry = name.strip("[]")
    with suppress(ValueError):
        address = ip_address(host)
        with suppress(ValueError):
            return address in ip_network(entry, strict=False)
        return False
    if entry.startswith((".", "*.")):  # These match only what is below the domain.
        return host.endswith(entry.removeprefix("*"))
    return host == entry or host.endswith(f".{entry}")
