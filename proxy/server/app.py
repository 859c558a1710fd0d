"""Running the proxy, from its start to a graceful end."""

import asyncio
import gc
import os
import signal
import socket
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any

from aiohttp import web

from proxy import logs
from proxy.certificates import KeyFiles, is_loopback
from proxy.config.load import unmatched_patterns
from proxy.config.model import Config
from proxy.kube.status import ApiError, SetupError
from proxy.observe.health import measure_loop_lag
from proxy.routes.forward import Forwarder
from proxy.server.connections import Connections
from proxy.server.front import Front
from proxy.server.options import Address, Options
from proxy.server.parts import assemble
from proxy.server.reload import follow_config
from proxy.server.tls import ServingTls, cluster_client_ca
from proxy.server.tls_secret import TlsSecret
from proxy.upstream.client import (
    Client,
    Unreachable,
)
from proxy.upstream.connections import report_loop_error
from proxy.upstream.credentials import Credentials
from proxy.upstream.discovery import Discovery


async def serve(credentials: Credentials, options: Options) -> None:
    """Run until SIGTERM or SIGINT. Whatever prevents the start raises SetupError."""
    config = options.config
    asyncio.get_running_loop().set_exception_handler(report_loop_error)
    async with AsyncExitStack() as stack:
        api_socket = stack.enter_context(_bind(options.listen, "--listen"))
        health_socket = stack.enter_context(_bind(options.metrics_listen, "--metrics-listen"))
        await credentials.load()
        own, callers = Client(credentials), Client(credentials)
        stack.push_async_callback(own.close)
        stack.push_async_callback(callers.close)
        discovery = Discovery(own)
        await _check_cluster(own, discovery, config)
        listening = Address(*api_socket.getsockname()[:2])
        client_ca = await _client_authority(options, own, listening)
        keys = options.serving_keys
        tls = ServingTls(keys if isinstance(keys, KeyFiles) else TlsSecret(own, keys), client_ca)
        context = await tls.listening_context()

        parts = assemble(
            stack,
            options,
            own=own,
            forwarder=Forwarder(callers, asks_for_certificates=client_ca is not None),
            discovery=discovery,
            address=str(options.advertise_address or listening),
        )
        stack.callback(asyncio.create_task(parts.records.mirror.run()).cancel)
        stack.push_async_callback(parts.rings.close)
        await parts.definitions.start()
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        health = web.AppRunner(
            parts.health.application(), handler_cancellation=True, shutdown_timeout=1
        )
        await Connections().listen(stack, health, health_socket, None)
        connections = Connections()
        parts.pool.memory.on_pressure(connections.drop_stalled)
        stack.callback(parts.access_log.flush)
        front = Front(parts.handler.handle, parts.access_log, parts.watches)
        await connections.listen(stack, front.runner, api_socket, context)

        async def after_reload() -> None:
            parts.rings.reloaded()
            parts.definitions.reloaded()
            with suppress(ApiError):
                await _warn_of_unmatched_patterns(discovery, config)

        chores = [tls.keep_current(), measure_loop_lag(), parts.definitions.run()]
        chores += [parts.observer.run(), front.cut_off_overdue()]
        if options.config_file:
            chores.append(follow_config(options.config_file, config, after_reload))
        for chore in chores:
            stack.callback(asyncio.create_task(chore).cancel)

        gc.freeze()  # Imported modules never die, and would lengthen every full collection.
        logs.info(
            "serving",
            address=f"https://{listening}",
            metrics=f"http://{Address(*health_socket.getsockname()[:2])}",
            upstream=credentials.server,
            certificate=keys.certificate if isinstance(keys, KeyFiles) else str(keys),
        )
        await stop.wait()
        logs.info("shutting down", watchers=parts.watches.counts.total())
        await parts.watches.drain(options.shutdown_grace)


async def _client_authority(
    options: Options, own: Client, listening: Address
) -> Path | Client | None:
    """Return where the CA of client certificates is to be read, if such certificates count."""
    if options.client_ca_file or options.cluster_client_ca:
        return options.client_ca_file or own
    # On a person's own machine, the clients use the same certificate as the proxy does.
    if not (own.credentials.uses_certificate and is_loopback(listening.host)):
        return None
    try:
        await cluster_client_ca(own)
    except SetupError as problem:
        logs.warning("clients must use tokens, and not certificates", error=problem)
        return None
    return own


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
    return listener
