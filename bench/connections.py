"""The measured clients' connections. They offer what Go's do, and need no task each."""

import asyncio
import re
import ssl
from abc import ABC, abstractmethod
from typing import Any

from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.events import DataReceived, ResponseReceived, StreamEnded, StreamReset
from h2.settings import SettingCodes

from proxy.kube.media import JSON
from proxy.kube.status import ApiError
from proxy.load.watcher import Reply
from proxy.sandbox.cluster import Cluster

# These are Go's defaults. With the protocol's own, the API server would often wait for its client.
_GO_SETTINGS = {
    SettingCodes.ENABLE_PUSH: 0,
    SettingCodes.INITIAL_WINDOW_SIZE: 4 * 2**20,
    SettingCodes.MAX_FRAME_SIZE: 2**20,
}
_GO_CONNECTION_WINDOW = 2**30
_GO_HEADERS = {"user-agent": "bench/v0.0.0 (linux/amd64)", "accept-encoding": "gzip"}
_MERGE_PATCH = "application/merge-patch+json"
_CHUNK_START = re.compile(rb"(?:\r\n)?(?:0\r\n|(?P<size>[1-9a-f][0-9a-f]*))\r\n")
"""With the end of the chunk before it. The last chunk has no size."""


class Connection(asyncio.Protocol, ABC):
    """Carries one request at a time."""

    def __init__(self, token: str) -> None:
        self.headers = {"authorization": f"Bearer {token}", **_GO_HEADERS}
        self._reply: Reply | None = None

    def connection_made(self, transport: Any) -> None:
        self.transport: asyncio.Transport = transport

    def connection_lost(self, _: Exception | None) -> None:
        if self._reply:
            self._reply.end()

    def send(self, reply: Reply, target: str, accept: str, patch: bytes = b"") -> None:
        """Send a GET, or a merge patch if there is one."""
        self._reply, headers = reply, self.headers | {"accept": accept}
        if patch:
            headers |= {"content-type": _MERGE_PATCH, "content-length": str(len(patch))}
        self.transport.write(self._request("PATCH" if patch else "GET", target, headers, patch))

    async def ask(self, target: str, accept: str = JSON, patch: bytes = b"") -> Reply:
        self.send(reply := Reply(), target, accept, patch)
        await reply.ended
        if (head := await reply.head)[":status"] != "200":
            raise ApiError.from_status(reply.body, int(head[":status"]))
        return reply

    def close(self) -> None:
        self.transport.abort()

    @abstractmethod
    def _request(self, method: str, target: str, headers: dict[str, str], body: bytes) -> bytes: ...


class _Http1(Connection):
    _unread = b""
    _chunked = False
    _left = 0
    """The bytes that are still to come of a chunk, or of a body that is not chunked."""

    def _request(self, method: str, target: str, headers: dict[str, str], body: bytes) -> bytes:
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        return f"{method} {target} HTTP/1.1\r\nhost: localhost\r\n{lines}\r\n".encode() + body

    def data_received(self, data: bytes) -> None:
        reply, data, at = self._reply, self._unread + data, 0
        assert reply
        if not reply.head.done():
            if (at := data.find(b"\r\n\r\n") + 4) < 4:
                self._unread = data
                return
            status, *lines = data[: at - 4].decode().lower().split("\r\n")
            head = dict(line.split(": ", 1) for line in lines)
            reply.head.set_result(head | {":status": status.split()[1]})
            self._chunked = "transfer-encoding" in head
            self._left = 0 if self._chunked else int(head["content-length"])
        while not reply.ended.done():
            if self._left and at < len(data):
                reply.receive(part := data[at : at + self._left])
                at, self._left = at + len(part), self._left - len(part)
            elif not (self._left or self._chunked):
                reply.end()
            elif not self._left and (start := _CHUNK_START.match(data, at)):
                at, self._left = start.end(), int(start["size"] or b"0", 16)
                self._chunked = bool(self._left)
            else:
                break
        self._unread = data[at:]


class _Http2(Connection):
    def __init__(self, token: str) -> None:
        super().__init__(token)
        self._h2 = H2Connection(H2Configuration(header_encoding="ascii"))
        self._h2.initiate_connection()
        self._h2.update_settings(dict(_GO_SETTINGS.items()))
        # h2 raises its limit only between reads, and one read can bring both the ACK and a frame.
        self._h2.max_inbound_frame_size = _GO_SETTINGS[SettingCodes.MAX_FRAME_SIZE]
        self._h2.increment_flow_control_window(_GO_CONNECTION_WINDOW)

    def _request(self, method: str, target: str, headers: dict[str, str], body: bytes) -> bytes:
        pseudo = {":method": method, ":scheme": "https", ":authority": "localhost", ":path": target}
        stream = self._h2.get_next_available_stream_id()
        self._h2.send_headers(stream, list((pseudo | headers).items()), end_stream=not body)
        if body:
            self._h2.send_data(stream, body, end_stream=True)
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

    def __init__(self, cluster: Cluster, *, http2: bool = False) -> None:
        self._token, self._http2 = cluster.tokens["admin"], http2
        self._tls = ssl.create_default_context(cafile=cluster.ca_file)
        # Some systems put P-384 first, which Go does not. A handshake then costs ten times more.
        self._tls.set_ecdh_curve("X25519")
        self._tls.set_alpn_protocols(["h2" if http2 else "http/1.1"])

    async def connect(self, port: int, token: str = "") -> Connection:
        connection = (_Http2 if self._http2 else _Http1)(token or self._token)
        loop = asyncio.get_running_loop()
        await loop.create_connection(lambda: connection, "127.0.0.1", port, ssl=self._tls)
        return connection
