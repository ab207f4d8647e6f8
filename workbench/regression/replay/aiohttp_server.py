"""Answers aiohttp over a pair of sockets, so that its own parser makes the response, in any release."""

import asyncio
import copy
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import responses
from typing import Any, cast

from spanloom.workbench.regression.replay.models import ReplayedResponse


class _Server(asyncio.Protocol):
    def __init__(self, response: ReplayedResponse) -> None:
        fields = response.headers | {"content-length": str(len(response.body)), "connection": "close"}
        lines = [f"HTTP/1.1 {response.status} {responses.get(response.status, 'Error')}"]
        lines += [f"{name}: {value}" for name, value in fields.items()]
        self._unsent = "\r\n".join([*lines, "", ""]).encode() + response.body

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._transport.write(self._unsent)
        self._unsent = b""


@contextmanager
def answering(args: list[Any], response: ReplayedResponse) -> Iterator[None]:
    """`args` are those of a session's `_request`. A copy of the session takes its place, with another connector."""

    class Connector(sys.modules["aiohttp"].BaseConnector):  # type: ignore[misc]
        async def _create_connection(self, *_: Any, **__: Any) -> Any:
            loop, (near, far) = asyncio.get_running_loop(), socket.socketpair()
            await loop.create_connection(lambda: _Server(response), sock=far)
            return (await loop.create_connection(self._factory, sock=near))[1]

    args[0] = twin = copy.copy(args[0])
    twin._connector = Connector(force_close=True)
    try:
        yield
    finally:
        twin._connector = None  # which is how a session knows that it has nothing to close
