"""Putting the proxy together, and running it from start to a graceful end."""

import asyncio
import gc
import os
import signal
import socket
import ssl
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from typing import Any, Self

from aiohttp import web

from proxy import logs
from proxy.auth.reviews import Reviewer
from proxy.certificates import KeyFiles
from proxy.config.load import unmatched_patterns
from proxy.config.model import Config
from proxy.feeds.pool import Pool
from proxy.kube.status import ApiError, SetupError
from proxy.observe.coverage import ShardSets
from proxy.observe.health import Health, measure_loop_lag
from proxy.routes.forward import Forwarder
from proxy.routes.reads import Reads
from proxy.routes.watches import Watches
from proxy.server.access_log import AccessLog
from proxy.server.handler import Handler
from proxy.server.reload import follow_config
from proxy.server.tls import ServingTls
from proxy.sharding.definitions import Definitions
from proxy.sharding.gates import Gates
from proxy.sharding.lease_requests import as_proxy
from proxy.sharding.leases import Leases
from proxy.sharding.view_reads import ViewReads
from proxy.upstream.client import (
    MAX_HEADER_BYTES,
    MAX_HEADERS,
    Client,
    Unreachable,
)
from proxy.upstream.connections import enable_keepalive
from proxy.upstream.credentials import Credentials
from proxy.upstream.discovery import Discovery

_LAST_REQUESTS_SECONDS = 2.5
"""After the watches, other requests get twice this long to finish."""


@dataclass(frozen=True, slots=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        host, colon, port = text.rpartition(":")
        if not (colon and port.isascii() and port.isdigit() and int(port[:6]) <= 65535):
            raise ValueError(f"{text!r} is not HOST:PORT, such as 127.0.0.1:8443")
        return cls(host.strip("[]"), int(port))

    @classmethod
    def parse_reachable(cls, listen: str, text: str) -> Self:
        """Read an address for others to connect to. A bare host gets the port of `listen`."""
        with suppress(ValueError):
            text = f"[{ip_address(text)}]:{cls.parse(listen).port}"
        address = cls.parse(text if ":" in text else f"{text}:{cls.parse(listen).port}")
        if address.is_wildcard:
            raise ValueError(f"{text!r} names no single host for other replicas to connect to")
        return address

    @property
    def is_wildcard(self) -> bool:
        return self.host in ("", "0.0.0.0", "::")

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    config: Config
    config_file: Path | None
    listen: Address
    metrics_listen: Address
    serving_files: KeyFiles
    cluster_client_ca: bool
    client_ca_file: Path | None
    protobuf: bool
    shutdown_grace: float
    namespace: str
    """Where the proxy keeps its state in the cluster."""
    advertise_address: Address | None


async def serve(credentials: Credentials, options: Options) -> None:
    """Run until SIGTERM or SIGINT. Whatever prevents the start raises SetupError."""
    config = options.config
    async with AsyncExitStack() as stack:
        api_socket = stack.enter_context(_bind(options.listen, "--listen"))
        health_socket = stack.enter_context(_bind(options.metrics_listen, "--metrics-listen"))
        await credentials.load()
        own, callers = Client(credentials), Client(credentials)
        stack.push_async_callback(own.close)
        stack.push_async_callback(callers.close)
        discovery = Discovery(own)
        await _check_cluster(own, discovery, config)
        client_ca = options.client_ca_file or (own if options.cluster_client_ca else None)
        tls = ServingTls(options.serving_files, client_ca)
        context = await tls.listening_context()

        pool, shard_sets = Pool(credentials, discovery, config), ShardSets()
        watches = Watches(config.limits, shard_sets.covering)
        stack.push_async_callback(pool.close)
        forwarder = Forwarder(callers, asks_for_certificates=client_ca is not None)
        definitions = Definitions(own, options.namespace, config)
        app = _application(options, own, discovery, pool, watches, forwarder, definitions)
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await _listen(stack, Health(pool, watches, shard_sets).application(), health_socket, None)
        await _listen(stack, app, api_socket, context)

        async def after_reload() -> None:
            await definitions.record_new_views()
            with suppress(ApiError):
                await _warn_of_unmatched_patterns(discovery, config)

        chores = [tls.keep_current(), measure_loop_lag(), definitions.record_new_views()]
        if options.config_file:
            chores.append(follow_config(options.config_file, config, after_reload))
        for chore in chores:
            stack.callback(asyncio.create_task(chore).cancel)

        gc.freeze()  # Imported modules never die, and would lengthen every full collection.
        logs.info(
            "serving",
            address=f"https://{Address(*api_socket.getsockname()[:2])}",
            metrics=f"http://{Address(*health_socket.getsockname()[:2])}",
            upstream=credentials.server,
            certificate=options.serving_files.certificate,
        )
        await stop.wait()
        logs.info("shutting down", watchers=watches.counts.total())
        await watches.drain(options.shutdown_grace)


def _application(
    options: Options,
    own: Client,
    discovery: Discovery,
    pool: Pool,
    watches: Watches,
    forwarder: Forwarder,
    definitions: Definitions,
) -> web.Application:
    reviewer = Reviewer(own)
    reads = Reads(
        config=options.config,
        protobuf=options.protobuf,
        reviewer=reviewer,
        discovery=discovery,
        pool=pool,
        watches=watches,
        forwarder=forwarder,
    )
    gates = Gates(as_proxy(own))
    view_reads = ViewReads(
        config=options.config,
        reads=reads,
        forwarder=forwarder,
        definitions=definitions,
        gates=gates,
    )
    handler = Handler(
        config=options.config,
        reviewer=reviewer,
        discovery=discovery,
        forwarder=forwarder,
        reads=reads,
        view_reads=view_reads,
        leases=Leases(forwarder, reviewer, gates, definitions),
    )

    async def close_if_draining(_: web.Request, response: web.StreamResponse) -> None:
        if watches.draining and response.status != 101:
            response.force_close()
            response.headers["Connection"] = "close"

    app = web.Application()
    app.router.add_route("*", r"/{path:[\s\S]*}", handler.handle)
    app.on_response_prepare.extend([AccessLog(reviewer).on_response, close_if_draining])
    return app


async def _check_cluster(client: Client, discovery: Discovery, config: Config) -> None:
    server = client.credentials.server
    try:
        await client.fetch("/api", dict[str, Any])
        await _warn_of_unmatched_patterns(discovery, config)
    except Unreachable as error:
        raise SetupError(f"cannot reach the API server at {server}: {error.cause}") from None
    except ApiError as error:
        raise SetupError(f"the API server at {server} refuses the proxy: {error}") from None


async def _warn_of_unmatched_patterns(discovery: Discovery, config: Config) -> None:
    resources = await discovery.names() if config.patterns else set()
    for problem in unmatched_patterns(config, resources):
        logs.warning(problem)


def _bind(address: Address, flag: str) -> socket.socket:
    both = not address.host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in address.host else socket.AF_INET
    try:
        listener = socket.create_server(
            (address.host, address.port), family=family, dualstack_ipv6=both
        )
    except OSError as problem:
        cause = (
            os.strerror(problem.errno) if problem.errno and problem.errno > 0 else "no such host"
        )
        raise SetupError(f"cannot listen on {address}: {cause}; change it with {flag}") from None
    enable_keepalive(listener)  # Accepted connections inherit it.
    return listener


async def _listen(
    stack: AsyncExitStack, app: web.Application, listener: socket.socket, tls: ssl.SSLContext | None
) -> None:
    runner = web.AppRunner(
        app,
        access_log=None,
        handler_cancellation=True,
        auto_decompress=False,
        shutdown_timeout=_LAST_REQUESTS_SECONDS,
        max_line_size=MAX_HEADER_BYTES,
        max_field_size=MAX_HEADER_BYTES,
        max_headers=MAX_HEADERS,
    )
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.SockSite(runner, listener, ssl_context=tls, backlog=4096).start()
