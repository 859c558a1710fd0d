"""A TCP relay on loopback: it stands in for a Service, and counts what servers send."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress


class Relay:
    def __init__(self, choose_port: Callable[[], int]) -> None:
        self.port = 0
        self.bytes_from_servers = 0
        """As they are on the wire, with TLS."""
        self._choose_port = choose_port

    @property
    def url(self) -> str:
        return f"https://127.0.0.1:{self.port}"

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError), closing(writer):
            theirs = await asyncio.open_connection("127.0.0.1", self._choose_port())
            await asyncio.gather(
                self._copy(reader, theirs[1], counted=False),
                self._copy(theirs[0], writer, counted=True),
            )

    async def _copy(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, *, counted: bool
    ) -> None:
        with suppress(OSError), closing(writer):
            while (data := await reader.read(2**18)) and not writer.is_closing():
                self.bytes_from_servers += len(data) if counted else 0
                writer.write(data)
                await writer.drain()


@asynccontextmanager
async def relay_to(choose_port: Callable[[], int]) -> AsyncIterator[Relay]:
    """`choose_port` is asked for each new connection."""
    relay = Relay(choose_port)
    with closing(await asyncio.start_server(relay.serve, "127.0.0.1", 0)) as server:
        relay.port = server.sockets[0].getsockname()[1]
        yield relay
