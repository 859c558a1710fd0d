"""A peer that writes megabytes and closes at once, as Go does, before a reader that is slow.

The API server is a mock, as the real one does not close on demand. The peers are plain blocking
sockets, so that only the proxy's own event loop can lose a byte.
"""

import asyncio
import hashlib
import random
import socket
import socketserver
import ssl
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from types import SimpleNamespace

import pytest
import yaml

from proxy.certificates import issue
from proxy.upstream.kubeconfig_model import single_context
from tests.clients.serving import serving
from tests.support.outbound import outbound_proxy, serving_context
from tests.support.waiting import PATIENCE

DATA = random.Random(0).randbytes(6_000_000)
CHUNKED = b"".join(b"ea60\r\n%b\r\n" % DATA[i : i + 60_000] for i in range(0, len(DATA), 60_000))
UPGRADE = b"Connection: Upgrade\r\nUpgrade: SPDY/3.1\r\n\r\n"
SWITCHING = b"HTTP/1.1 101 Switching Protocols\r\n" + UPGRADE
REPLIES = {
    "length": b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(DATA), DATA),
    "chunked": b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%b0\r\n\r\n" % CHUNKED,
    "until-close": b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n" + DATA,
    "tunnel": SWITCHING + DATA,
}


def summary(data):
    return len(data), hashlib.sha256(data).hexdigest()


def read_head(connection):
    head = b""
    while not head.endswith(b"\r\n\r\n") and (byte := connection.recv(1)):
        head += byte
    return head


def read_slowly(connection, most=10**9):
    received = bytearray()
    with suppress(ConnectionError, ssl.SSLError):
        while len(received) < most and (data := connection.recv(2**14)):
            received += data
            time.sleep(0.001)
    return bytes(received)


def close_at_once(connection):
    """Send TLS's close_notify and TCP's FIN, without waiting for the peer's."""
    connection.setblocking(False)
    with suppress(ssl.SSLWantReadError, ssl.SSLWantWriteError):
        connection.unwrap()
    connection.close()


def small_buffer(connection):
    """Otherwise the kernel takes the megabytes, and the proxy never has to pause."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
    return connection


@pytest.fixture(scope="module")
def upstream(tmp_path_factory):
    """A server that gives the connection of each request for /mock to `upstream.script`."""
    directory, authority = tmp_path_factory.mktemp("upstream"), issue("authority")
    mock = SimpleNamespace(
        directory=directory,
        ca_file=authority.write(directory, "ca").certificate,
        serving=issue("server", issuer=authority).write(directory),
    )

    def serve(plain, *_):
        with serving_context(mock.serving).wrap_socket(plain, server_side=True) as connection:
            if b" /mock" not in read_head(connection):
                connection.sendall(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{}")
                return
            outcome = mock.outcome
            outcome.set_result(mock.script(connection))
            with suppress(OSError):  # The proxy may have closed first.
                close_at_once(connection)

    def kubeconfig(**settings):
        cluster = {"server": mock.url, "certificate-authority": str(mock.ca_file)} | settings
        file = directory / "kubeconfig"
        file.write_text(yaml.safe_dump(single_context("a", cluster, {"token": "a"})))
        return file

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), serve) as server:
        server.daemon_threads = True
        small_buffer(server.socket)
        mock.url, mock.kubeconfig = f"https://127.0.0.1:{server.server_address[1]}", kubeconfig
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield mock
        server.shutdown()


@pytest.fixture(scope="module")
def replica(upstream):
    with serving(upstream.kubeconfig(), upstream.directory) as running:
        yield running


def request(upstream, replica, head, script):
    upstream.script, upstream.outcome = script, Future()
    plain = small_buffer(socket.socket())
    plain.settimeout(PATIENCE)
    plain.connect(("127.0.0.1", replica.port))
    context = ssl.create_default_context(cafile=replica.ca_file)
    connection = context.wrap_socket(plain, server_hostname="localhost")
    connection.sendall(head)
    return connection


def download(upstream, replica, kind, reply):
    # The proxy does not chunk a reply to HTTP/1.0, so the body arrives as it is.
    head = b"HTTP/1.1\r\nHost: a\r\n" + UPGRADE if kind == "tunnel" else b"HTTP/1.0\r\n\r\n"
    with request(upstream, replica, b"GET /mock " + head, lambda far: far.sendall(reply)) as near:
        assert read_head(near).split()[1] == reply.split(maxsplit=2)[1]
        return read_slowly(near)


@pytest.mark.parametrize("kind", REPLIES)
def test_a_reply_arrives_whole(upstream, replica, kind):
    assert summary(download(upstream, replica, kind, REPLIES[kind])) == summary(DATA)


def test_a_tunnel_that_ends_with_its_101_keeps_its_output(upstream, replica):
    assert download(upstream, replica, "tunnel", SWITCHING + b"done\n") == b"done\n"


def test_what_a_client_sends_through_a_tunnel_arrives_whole(upstream, replica):
    def receive(far):
        far.sendall(SWITCHING)
        return read_slowly(far)

    near = request(upstream, replica, b"POST /mock HTTP/1.1\r\nHost: a\r\n" + UPGRADE, receive)
    read_head(near)
    near.sendall(DATA)
    close_at_once(near)
    assert summary(upstream.outcome.result(PATIENCE)) == summary(DATA)


def test_a_request_body_arrives_whole(upstream, replica):
    def receive(far):
        body = read_slowly(far, len(DATA))
        far.sendall(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")
        return body

    head = b"POST /mock HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n" % len(DATA)
    with request(upstream, replica, head + DATA, receive) as near:
        assert read_head(near).split()[1] == b"204"
    assert summary(upstream.outcome.result(PATIENCE)) == summary(DATA)


@pytest.mark.parametrize("sender", ["server", "client"])
def test_a_stalled_reader_stops_the_sender(upstream, replica, sender):
    """The proxy's memory is bounded: it takes little more than the kernel's buffers hold."""
    finished = threading.Event()

    def send_until_blocked(connection):
        connection.settimeout(0.5)
        with suppress(TimeoutError):
            for _ in range(2000):  # The timeout is for a whole call, so slowness must not reach it.
                connection.sendall(DATA[:60_000])
            return "all 120 MB were taken"
        return "blocked"

    def script(far):
        far.sendall(SWITCHING)
        return send_until_blocked(far) if sender == "server" else finished.wait(PATIENCE)

    head = b"GET /mock HTTP/1.1\r\nHost: a\r\n" + UPGRADE
    with request(upstream, replica, head, script) as near:
        read_head(near)
        outcome = upstream.outcome.result(PATIENCE) if sender == "server" else None
        assert (outcome or send_until_blocked(near)) == "blocked"
        finished.set()


@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
async def test_nothing_is_lost_behind_an_outbound_proxy(upstream, stack, scheme):
    proxy = await stack.enter_async_context(outbound_proxy(scheme, upstream.serving))
    kubeconfig = upstream.kubeconfig(**{"proxy-url": f"{scheme}://{proxy.address}"})
    replica = await asyncio.to_thread(stack.enter_context, serving(kubeconfig, upstream.directory))
    for kind in ("chunked", "tunnel"):
        before = len(proxy.asked)
        received = await asyncio.to_thread(download, upstream, replica, kind, REPLIES[kind])
        assert (summary(received), len(proxy.asked) > before) == (summary(DATA), True)
