"""A TCP link on loopback that a test can cut or stall, or spread over several servers."""

import asyncio
from contextlib import suppress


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
