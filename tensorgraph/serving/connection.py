"""uvicorn's HTTP connection, with the limits that it lacks, errors in JSON, and one write for each reply."""

import asyncio
import time
from http import HTTPStatus
from typing import Any

import orjson
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD = 1 << 16  # Bytes.


class _Joining:
    """A transport that keeps the head of a reply for its body. Each write costs as much as a small model's call."""

    def __init__(self, transport: Any) -> None:
        self._transport, self._head, self.is_closing = transport, b"", transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes = b"") -> None:
        if data.startswith(b"HTTP/1.1 200 "):
            self._head = data
        else:
            self._transport.write(self._head + data)
            self._head = b""

    def flush(self) -> None:
        """The reply to a HEAD has no body."""
        if self._head:
            self.write()

    def close(self) -> None:
        self.flush()
        self._transport.close()


class Connection(HttpToolsProtocol):
    """A request has `seconds` from its first byte to arrive. One timer watches for that, and for idleness."""

    transport: Any

    def __init__(self, *args: Any, seconds: float = 30, **options: Any) -> None:
        super().__init__(*args, **options)
        self._seconds, self._room, self._is_arriving = seconds, MAX_HEAD, False

    def connection_made(self, transport: Any) -> None:
        super().connection_made(_Joining(transport))  # type: ignore[arg-type]
        self._since = time.monotonic()  # The first byte of what is arriving, or else the last reply.
        self._watch()

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        self._timer.cancel()

    def data_received(self, data: bytes) -> None:
        if not self._is_arriving:
            self._is_arriving, self._since = True, time.monotonic()
        # Java's client offers HTTP/2 with each request, and the parser would then drop the body. No JSON has this text.
        data = data.replace(b"\r\nUpgrade: h2c\r\n", b"\r\n")
        while data and not self.transport.is_closing():
            piece, data = data[: self._room], data[self._room :]
            self._room -= len(piece)
            super().data_received(piece)
            if not self._room:
                self._refuse(431, f"The headers are over the limit of {MAX_HEAD} bytes.")

    def on_body(self, body: bytes) -> None:
        self._room = MAX_HEAD
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._room, self._is_arriving = MAX_HEAD, False
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self.transport.flush()
        if not self._is_arriving:
            self._since = time.monotonic()
        if self.pipeline:
            super().on_response_complete()
        else:  # uvicorn would also start a timer.
            self.flow.resume_reading()

    def send_400_response(self, msg: str) -> None:
        self._refuse(400, "The request is not valid HTTP/1.1.")

    def _watch(self) -> None:
        waited, is_busy = time.monotonic() - self._since, self.cycle and not self.cycle.response_complete
        if waited >= self.timeout_keep_alive + self._seconds * bool(is_busy):
            self.transport.abort()  # Closing would wait for a client that does not read its reply.
        elif self._is_arriving and waited >= self._seconds:
            if is_busy:  # The application's own limit will answer it.
                self.cycle.keep_alive = False
            elif self.cycle and self.cycle.scope is self.scope:  # It has been refused already.
                self.transport.close()
            else:
                self._refuse(408, "The headers have not come within the time limit.")
        left = self._seconds - waited if self._is_arriving and waited < self._seconds else self._seconds
        self._timer: asyncio.TimerHandle = self.loop.call_later(min(left, self.timeout_keep_alive), self._watch)

    def _refuse(self, status: int, message: str) -> None:
        if not self.transport.is_closing():
            body = orjson.dumps({"error": message})
            head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\ncontent-type: application/json\r\n"
            self.transport.write(f"{head}content-length: {len(body)}\r\nconnection: close\r\n\r\n".encode() + body)
            self.transport.close()
