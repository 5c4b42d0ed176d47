"""A TCP proxy that can stand for a network which drops every packet."""

import asyncio
import threading
from contextlib import contextmanager, suppress

from tests.support.services.server import HOST


class Link:
    """Forwards its own local port to another, inside a `with` block."""

    def __init__(self, port):
        self._target = port
        self._whole = asyncio.Event()
        self._whole.set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._connections = set()

    def __enter__(self):
        self._server = self._loop.run_until_complete(asyncio.start_server(self._serve, HOST, 0))
        self.address = f"{HOST}:{self._server.sockets[0].getsockname()[1]}"
        self._thread.start()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @contextmanager
    def cut(self):
        """No byte passes, and neither end learns that the other has closed.

        Afterwards a connection that lost bytes is reset, and the others go on.
        """
        self._loop.call_soon_threadsafe(self._whole.clear)
        try:
            yield
        finally:
            self._loop.call_soon_threadsafe(self._whole.set)

    async def _serve(self, from_client, to_client):
        self._connections.add(task := asyncio.current_task())
        writers, copies = [to_client], []
        try:
            with suppress(OSError, asyncio.CancelledError):
                await self._whole.wait()
                from_server, to_server = await asyncio.open_connection(HOST, self._target)
                writers.append(to_server)
                ways = (from_client, to_server), (from_server, to_client)
                copies = [asyncio.create_task(self._copy(*way)) for way in ways]
                await asyncio.wait(copies, return_when=asyncio.FIRST_COMPLETED)
                await self._whole.wait()
        finally:
            for each in copies:
                each.cancel()
            for each in writers:
                each.close()
            self._connections.discard(task)

    async def _copy(self, reader, writer):
        with suppress(OSError):
            while (data := await reader.read(2**16)) and self._whole.is_set():
                writer.write(data)
                await writer.drain()

    async def _close(self):
        self._server.close()
        for task in self._connections:
            task.cancel()
        await asyncio.gather(*self._connections)
