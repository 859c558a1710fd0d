"""Noticing that the machine at the other end of a connection has died without a word.

Keepalive finds that out only on an idle connection: unacknowledged data is sent again for a quarter
of an hour. TCP_USER_TIMEOUT would end that, but also cuts off a live peer that has stopped reading,
such as `kubectl logs | less`. So the kernel is asked when it last heard from the peer.
"""

import asyncio
import socket
import struct
from contextlib import suppress

DEAD_SECONDS = 35
"""Within the 45 s that client-go takes to give up on an API server."""

_KEEPALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 4}
_TCP_INFO = struct.Struct("2xBB48xII")
"""Of Linux's `tcp_info`: retransmits, probes, last_data_recv and last_ack_recv."""


def enable_keepalive(connection: socket.socket) -> None:
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


class PeerCheck:
    """Aborts a transport whose peer has acknowledged nothing for DEAD_SECONDS."""

    __slots__ = ("_timer", "_transport")

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._check_after(DEAD_SECONDS)

    def stop(self) -> None:
        self._timer.cancel()

    def _check_after(self, seconds: float) -> None:
        self._timer = asyncio.get_running_loop().call_later(seconds, self._check)

    def _check(self) -> None:
        silent_seconds, is_awaited = _last_heard(self._transport.get_extra_info("socket"))
        if silent_seconds >= DEAD_SECONDS and is_awaited:
            self._transport.abort()
        else:
            self._check_after(max(DEAD_SECONDS - silent_seconds, DEAD_SECONDS / 10))


def _last_heard(connection: socket.socket | None) -> tuple[float, bool]:
    """Return how long the peer has been silent, and whether it owes an answer."""
    if connection and hasattr(socket, "TCP_INFO"):
        with suppress(OSError):
            info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
            retransmits, probes, *milliseconds = _TCP_INFO.unpack(info)
            # A peer that does not read is probed ever more rarely. One probe may be on its way.
            return min(milliseconds) / 1000, retransmits > 0 or probes > 1
    return 0, False
