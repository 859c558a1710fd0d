"""A client goes away while the proxy is still connecting to the API server for it."""

import asyncio
import select
import socket
import ssl
from contextlib import suppress

import pytest
import uvloop
from yarl import URL

from proxy.upstream.connections import report_loop_error
from tests.support.waiting import PATIENCE


async def cancel_as_the_handshake_ends(cluster, handler):
    loop, server = asyncio.get_running_loop(), URL(cluster.url)
    loop.set_exception_handler(handler)
    tls = {"ssl": ssl.create_default_context(cafile=cluster.ca_file)}
    with socket.create_connection((server.host, server.port)) as connection:
        connecting = asyncio.create_task(
            loop.create_connection(
                asyncio.Protocol, sock=connection, server_hostname=server.host, **tls
            )
        )
        for _ in ("the transport is made", "the hello is sent"):
            await asyncio.sleep(0)
        connecting.cancel()
        select.select([connection], [], [], PATIENCE)  # Like a busy loop, let the reply come first.
        with suppress(asyncio.CancelledError):
            await connecting
        await asyncio.sleep(0)


@pytest.mark.parametrize(("handler", "logged"), [(None, 1), (report_loop_error, 0)])
def test_only_uvloop_takes_it_for_an_error(cluster, caplog, handler, logged):
    uvloop.run(cancel_as_the_handshake_ends(cluster, handler))
    assert len(caplog.messages) == logged


@pytest.mark.parametrize("error", [RuntimeError("unforeseen"), ValueError("the handler is closed")])
async def test_other_errors_are_still_logged(caplog, error):
    context = {"message": "Fatal error on SSL protocol", "exception": error}
    report_loop_error(asyncio.get_running_loop(), context)
    assert caplog.messages == [context["message"]]
