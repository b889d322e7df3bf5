"""A way to a test's broker that can be cut while the broker lives on."""

import asyncio
from contextlib import asynccontextmanager, suppress

from tracker.bus.address import Address


class Relay:
    def __init__(self, broker):
        self.broker, self.address, self.open, self._writers = broker, None, True, []

    async def serve(self, reader, writer):
        if self.open:
            far_reader, far_writer = await asyncio.open_connection(self.broker.host, self.broker.port)
            self._writers += [writer, far_writer]
            await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))
        writer.close()

    def cut(self):
        self.open = False
        for writer in self._writers:
            writer.transport.abort()

    async def _copy(self, reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()


@asynccontextmanager
async def relay_to(broker):
    relay = Relay(broker)
    async with await asyncio.start_server(relay.serve, "127.0.0.1", 0) as server:
        relay.address = Address("127.0.0.1", server.sockets[0].getsockname()[1])
        try:
            yield relay
        finally:
            relay.cut()
