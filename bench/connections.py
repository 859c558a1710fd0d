"""GETs over HTTP/1.1 or HTTP/2, with no task for each: a replica may have 20,000 watchers."""

import asyncio
import ssl
from abc import ABC, abstractmethod
from typing import Any

from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.events import DataReceived, ResponseReceived, StreamEnded, StreamReset
from h2.settings import SettingCodes

from proxy.sandbox.cluster import Cluster

# These are Go's defaults. With the protocol's own, the API server would often wait for its client.
_GO_SETTINGS = {
    SettingCodes.ENABLE_PUSH: 0,
    SettingCodes.INITIAL_WINDOW_SIZE: 4 * 2**20,
    SettingCodes.MAX_FRAME_SIZE: 2**20,
}
_GO_CONNECTION_WINDOW = 2**30


class Reply:
    """Collects a response. A subclass may read the body as it comes."""

    def __init__(self) -> None:
        loop = asyncio.get_running_loop()
        self.head: asyncio.Future[dict[str, str]] = loop.create_future()
        """Names are in lower case, and `:status` is among them."""
        self.ended: asyncio.Future[None] = loop.create_future()
        self.parts: list[bytes] = []

    def receive(self, data: bytes) -> None:
        self.parts.append(data)

    def end(self) -> None:
        if not self.head.done():
            self.head.set_exception(ConnectionError("the server closed without an answer"))
        if not self.ended.done():
            self.ended.set_result(None)


class Connection(asyncio.Protocol, ABC):
    """Carries one request at a time."""

    def __init__(self, token: str) -> None:
        self._authorization = f"Bearer {token}"
        self._reply: Reply | None = None

    def connection_made(self, transport: Any) -> None:
        self.transport: asyncio.Transport = transport

    def connection_lost(self, _: Exception | None) -> None:
        if self._reply:
            self._reply.end()

    def get(self, target: str, accept: str, reply: Reply) -> None:
        self._reply = reply
        self.transport.write(self._request(target, accept))

    @abstractmethod
    def _request(self, target: str, accept: str) -> bytes: ...


class _Http1(Connection):
    _unread = b""
    _length: int | None = None
    """Of a body that is not chunked."""

    def _request(self, target: str, accept: str) -> bytes:
        headers = f"Host: localhost\r\nAccept: {accept}\r\nAuthorization: {self._authorization}"
        return f"GET {target} HTTP/1.1\r\n{headers}\r\n\r\n".encode()

    def data_received(self, data: bytes) -> None:
        reply, data, start = self._reply, self._unread + data, 0
        assert reply
        if not reply.head.done():
            if (start := data.find(b"\r\n\r\n") + 4) < 4:
                self._unread = data
                return
            status, *lines = data[: start - 4].decode().lower().split("\r\n")
            head = dict(line.split(": ", 1) for line in lines)
            reply.head.set_result(head | {":status": status.split()[1]})
            self._length = None if "transfer-encoding" in head else int(head["content-length"])
        if self._length is None:
            start = self._read_chunks(data, start, reply)
        elif len(data) - start >= self._length:
            reply.receive(data[start:])
            reply.end()
            start = len(data)
        self._unread = data[start:]

    def _read_chunks(self, data: bytes, start: int, reply: Reply) -> int:
        """Return where the first chunk that is not whole yet starts."""
        while (size_end := data.find(b"\r\n", start)) >= 0:
            end = size_end + 2 + (size := int(data[start:size_end], 16))
            if end + 2 > len(data):
                break
            if size:
                reply.receive(data[size_end + 2 : end])
            else:
                reply.end()
            start = end + 2
        return start


class _Http2(Connection):
    def __init__(self, token: str) -> None:
        super().__init__(token)
        self._h2 = H2Connection(H2Configuration(header_encoding="ascii"))
        self._h2.initiate_connection()
        self._h2.update_settings(dict(_GO_SETTINGS.items()))
        self._h2.increment_flow_control_window(_GO_CONNECTION_WINDOW)

    def _request(self, target: str, accept: str) -> bytes:
        headers = {":method": "GET", ":scheme": "https", ":authority": "localhost", ":path": target}
        headers |= {"accept": accept, "authorization": self._authorization}
        stream = self._h2.get_next_available_stream_id()
        self._h2.send_headers(stream, list(headers.items()), end_stream=True)
        return self._h2.data_to_send()

    def data_received(self, data: bytes) -> None:
        for event in self._h2.receive_data(data):
            if not (reply := self._reply):
                continue
            if isinstance(event, DataReceived):
                self._h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                reply.receive(event.data)
            elif isinstance(event, ResponseReceived):
                reply.head.set_result({str(name): str(value) for name, value in event.headers})
            elif isinstance(event, StreamEnded | StreamReset):
                reply.end()
        if answer := self._h2.data_to_send():
            self.transport.write(answer)


class Dialer:
    """Connects to ports on loopback, by default as the cluster's admin."""

    def __init__(self, cluster: Cluster, *, http2: bool) -> None:
        self._token, self._http2 = cluster.tokens["admin"], http2
        self._tls = ssl.create_default_context(cafile=cluster.ca_file)
        # Some systems put P-384 first, which Go does not. A handshake then costs seven times more.
        self._tls.set_ecdh_curve("prime256v1")
        self._tls.set_alpn_protocols(["h2" if http2 else "http/1.1"])

    async def connect(self, port: int, token: str = "") -> Connection:
        connection = (_Http2 if self._http2 else _Http1)(token or self._token)
        loop = asyncio.get_running_loop()
        await loop.create_connection(lambda: connection, "127.0.0.1", port, ssl=self._tls)
        return connection
