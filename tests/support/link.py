"""A TCP link on loopback that a test can cut or stall, or spread over several servers."""

import asyncio
import ctypes
import socket
import struct
from contextlib import suppress

_SO_ATTACH_FILTER = 26
_KEEP_NO_BYTES = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0))


def go_deaf(transport):
    """Make the kernel discard all that comes for this one socket, as a dead machine would."""
    program = struct.pack("HP", 1, ctypes.addressof(_KEEP_NO_BYTES))
    transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, program)


class Link:
    def __init__(self, *ports):
        self.ports = list(ports)
        """New connections go to these in turn. With none, they are closed at once."""
        self.url = ""
        self._accepted = 0
        self._flowing = {}

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._join, "127.0.0.1", 0)
        self.url = f"https://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()

    def cut(self):
        for writer in self._flowing:
            writer.transport.abort()

    def stall(self):
        """Open connections lose all that is sent from now on, and never close."""
        self._flowing = dict.fromkeys(self._flowing, False)

    def die(self):
        """Like `stall`, but they do not even acknowledge it. New connections work."""
        self.stall()
        for writer in self._flowing:
            if not writer.is_closing():
                go_deaf(writer.transport)

    async def _join(self, reader, writer):
        self._accepted += 1
        with suppress(OSError):
            if not self.ports:
                raise ConnectionRefusedError
            port = self.ports[self._accepted % len(self.ports)]
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            self._flowing |= {writer: True, far_writer: True}
            await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))
            return
        writer.close()

    async def _copy(self, reader, writer):
        with suppress(OSError):
            while data := await reader.read(2**16):
                if self._flowing[writer]:
                    writer.write(data)
                    await writer.drain()
        if self._flowing[writer]:
            writer.close()
