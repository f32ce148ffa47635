"""Either end of a cleartext HTTP/2 connection, on asyncio, with flow control both ways."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.exceptions import H2Error
from h2.settings import SettingCodes, Settings
from hyperframe.frame import Frame, GoAwayFrame

from harness.messages import Headers

# So that one stream that is not being read does not hold the others up.
_CONNECTION_WINDOW = 1 << 30


class _Connection(H2Connection):
    """h2 fails every stream at a GOAWAY. After an orderly one, RFC 9113 lets them finish."""

    is_going_away = False

    def _receive_goaway_frame(self, frame: GoAwayFrame) -> tuple[list[Frame], list[events.Event]]:
        if frame.error_code != ErrorCodes.NO_ERROR or not self.config.client_side:
            return super()._receive_goaway_frame(frame)
        self.is_going_away = True
        return [], []


class Stream:
    """Once it is reset or its connection is lost, its methods raise `ConnectionError`."""

    def __init__(self, peer: "Peer", number: int) -> None:
        self.peer = peer
        self.number = number
        self.broken = asyncio.Event()
        self.inbox: asyncio.Queue[Headers | bytes | ConnectionError] = asyncio.Queue()

    def send_head(self, fields: list[tuple[str, str]], *, end: bool = False) -> None:
        with self.peer.sending() as h2:
            h2.send_headers(self.number, fields, end_stream=end)

    async def send(self, data: bytes) -> None:
        while data:
            if self.broken.is_set():
                raise ConnectionError("the stream is broken")
            with self.peer.sending() as h2:
                room = min(h2.local_flow_control_window(self.number), h2.max_outbound_frame_size)
                if room > 0:
                    h2.send_data(self.number, data[:room])
                    data = data[room:]
            if room <= 0:
                await self.peer.news()

    def end(self) -> None:
        with self.peer.sending() as h2:
            h2.end_stream(self.number)

    async def head(self) -> Headers:
        head = await self._next()
        if not isinstance(head, Headers):
            raise ConnectionError("a body came before its head")
        return head

    async def read(self) -> bytes:
        """The next piece of the body; empty at its end."""
        piece = await self._next()
        if not isinstance(piece, bytes):
            raise ConnectionError("a second head came")
        if piece:
            with contextlib.suppress(ConnectionError), self.peer.sending() as h2:
                h2.increment_flow_control_window(len(piece), self.number)
        return piece

    def close(self, code: ErrorCodes = ErrorCodes.CANCEL) -> None:
        """Resets it, unless both sides have ended."""
        with contextlib.suppress(ConnectionError), self.peer.sending() as h2:
            h2.reset_stream(self.number, code)
        self.fail("it was closed")

    def fail(self, why: str) -> None:
        self.peer.streams.pop(self.number, None)
        self.broken.set()
        self.inbox.put_nowait(ConnectionError(why))

    async def _next(self) -> Headers | bytes:
        item = await self.inbox.get()
        if isinstance(item, ConnectionError):
            self.inbox.put_nowait(item)
            raise item
        return item


class Peer:
    """A server if it has `on_request`, else a client. Nothing is read until `run` is awaited."""

    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        on_request: Callable[[Stream], None] | None = None,
        settings: dict[SettingCodes, int] | None = None,
    ) -> None:
        self.writer = writer
        self.streams: dict[int, Stream] = {}
        self._reader, self._on_request = reader, on_request
        self._news = asyncio.Event()
        self._h2 = _Connection(H2Configuration(not on_request, header_encoding="latin-1"))
        if settings:
            self._h2.local_settings = Settings(not on_request, settings)
        with self.sending() as h2:
            h2.initiate_connection()
            h2.increment_flow_control_window(_CONNECTION_WINDOW)

    @property
    def takes_requests(self) -> bool:
        return not (self._h2.is_going_away or self.writer.is_closing())

    @contextlib.contextmanager
    def sending(self) -> Iterator[H2Connection]:
        if self.writer.is_closing():
            raise ConnectionError("the connection is closed")
        try:
            yield self._h2
        # h2 forgets a stream that has ended.
        except (H2Error, KeyError) as error:
            raise ConnectionError(repr(error)) from error
        self.writer.write(self._h2.data_to_send())

    def request(
        self, method: str, target: str, fields: list[tuple[str, str]], *, end: bool
    ) -> Stream:
        stream = Stream(self, self._h2.get_next_available_stream_id())
        pseudo = {":method": method, ":scheme": "http", ":authority": "127.0.0.1", ":path": target}
        stream.send_head([*pseudo.items(), *fields], end=end)
        self.streams[stream.number] = stream
        return stream

    async def news(self) -> None:
        """Until more frames have come, or the connection has ended."""
        await self._news.wait()

    async def run(self) -> None:
        why = "the connection ended"
        try:
            while data := await self._reader.read(1 << 16):
                with self.sending() as h2:
                    received = h2.receive_data(data)
                for event in received:
                    self._take(event)
                self._news.set()
                self._news = asyncio.Event()
        except OSError as error:
            why = repr(error)
        finally:
            self.writer.transport.abort()
            for stream in list(self.streams.values()):
                stream.fail(why)
            self._news.set()

    def _take(self, event: events.Event) -> None:
        if isinstance(event, events.ConnectionTerminated):
            raise ConnectionError(f"GOAWAY {event.error_code!r} {event.additional_data!r}")
        if isinstance(event, events.RequestReceived) and self._on_request:
            self.streams[event.stream_id] = Stream(self, event.stream_id)
            self._on_request(self.streams[event.stream_id])
        if isinstance(event, events.DataReceived) and event.flow_controlled_length:
            with self.sending() as h2:
                h2.increment_flow_control_window(event.flow_controlled_length)
        stream = self.streams.get(getattr(event, "stream_id", 0))
        if not stream:
            return
        match event:
            case events.RequestReceived() | events.ResponseReceived():
                stream.inbox.put_nowait(Headers([(str(k), str(v)) for k, v in event.headers]))
            case events.DataReceived() if event.data:
                stream.inbox.put_nowait(bytes(event.data))
            case events.StreamEnded():
                stream.inbox.put_nowait(b"")
            case events.StreamReset():
                stream.fail(f"RST_STREAM {event.error_code!r}")
