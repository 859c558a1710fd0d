"""The first three arguments of every program: a port, a certificate and its key."""

import ssl
import sys
from collections.abc import Awaitable

import uvloop
from aiohttp import web


def address() -> tuple[str, int, ssl.SSLContext]:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(sys.argv[2], sys.argv[3])
    return "127.0.0.1", int(sys.argv[1]), tls


def serve(application: Awaitable[web.Application]) -> None:
    host, port, tls = address()
    web.run_app(
        application,
        host=host,
        port=port,
        ssl_context=tls,
        access_log=None,
        handler_cancellation=True,
        loop=uvloop.new_event_loop(),
    )
