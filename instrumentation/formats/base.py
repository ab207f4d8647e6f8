"""What a wire format is given, and what it must say."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import orjson

from spanloom.core.recorder import Ids
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.failures import provider_code
from spanloom.instrumentation.messages import Prompt, Reply
from spanloom.instrumentation.models import ModelCall
from spanloom.semconv.operation import Operation

Json = dict[str, Any]
Headers = Mapping[str, str]
"""Look a header up by its name in lower case."""


@dataclass(slots=True)
class WireRequest:
    path: str
    """Without the query, which can hold a key."""
    named: dict[str, str]
    """What stood for each `{name}` of the route. `model` becomes the span's model, unless the format sets one."""
    headers: Headers
    body: Json
    """Empty if there is none, or it cannot be read. In a form, a file is `{"mime_type": ..., "size": ...}`."""
    sent_ns: int = 0
    """When it was sent, if its span is opened only after the reply."""

    def sent_by(self, *libraries: str) -> bool:
        """Whether the user agent names one of these, which are in lower case."""
        agent = self.headers.get("user-agent", "").lower()
        return any(library in agent for library in libraries)


@dataclass(slots=True)
class WireResponse:
    status: int
    headers: Headers
    body: Json
    """Parsed, or assembled from a stream. Empty if it is binary, or cannot be read."""
    size: int
    """In bytes, decompressed."""


class Assembler(Protocol):
    """Builds, from a stream's events, the body that the same call would have had unstreamed.

    An event is the JSON of a server-sent event, a line or an array's item. An AWS frame is `{its type: its payload}`,
    a model's own event inside a `chunk` is unwrapped, and an exception is `{"type": "error", "error": {...}}`.
    """

    @property
    def has_output(self) -> bool:
        """Whether the first token has come."""

    @property
    def complete(self) -> bool:
        """Whether the reply has ended, well or badly. Its usage may be still to come."""

    def feed(self, events: Iterable[Json]) -> None: ...

    def body(self) -> Json:
        """It may be asked more than once."""


class Recording(Protocol):
    """The span of one call. `ModelCall` is one."""

    call: Call

    def finish(self, reply: Any = None, error: BaseException | None = None, end_ns: int = 0) -> None:
        """End it, with what `read_reply` gave, if that ran."""


class WireFormat:
    """One model API. Anything in a body may be missing, null or of another type. It keeps nothing of a call."""

    routes: ClassVar[tuple[str, ...]]
    """A method and the end of a path, such as `POST /models/{model}:generateContent`."""
    provider: ClassVar[str]
    """Who is taken to answer at a host that the table of providers lacks."""
    reply_keys: ClassVar[tuple[str, ...]] = ()
    """Every real reply has one of these. A gateway's own JSON with status 200 does not. With none, any will do."""
    assembler: ClassVar[type[Assembler] | None] = None
    json_lines: ClassVar[bool] = False
    """Whether a stream that starts with a brace is one event a line. Otherwise it is a whole reply, sent unstreamed."""
    tool_call_marks: ClassVar[tuple[bytes, ...]] = ()
    """A reply that asks for a tool holds one of these, and a stream has it within its last few events."""
    fetches: ClassVar[bool] = False
    """True if it asks for the outcome of an earlier call. It then has a span only where `is_reply` says so."""

    def accepts(self, request: WireRequest) -> bool:
        """Whether the body has this API's shape: an application may have the same path. It must be cheap."""
        raise NotImplementedError

    def is_certain(self, request: WireRequest) -> bool:
        """False if an application's own endpoint could take this very body. Only `is_reply` can then tell."""
        return True

    def read_request(self, request: WireRequest) -> tuple[Operation, Prompt | None]:
        """The metadata, and the conversation if there is one. The provider and server are filled in if left out."""
        raise NotImplementedError

    def keep_content(self, call: Call, request: WireRequest) -> None:
        """Called only if the request's content may be needed."""

    def read_reply(self, call: Call, request: WireRequest, response: WireResponse) -> Reply | None:
        """For a status below 300, also of a stream that stopped short."""
        raise NotImplementedError

    def start(self, op: Operation, prompt: Prompt | None, request: WireRequest) -> Recording:
        """Open the span of a request that does not stand alone. A rerank, for one, is no model call."""
        return ModelCall.for_request(op, prompt, self.ids(request), request.sent_ns)

    def streams(self, request: WireRequest) -> bool:
        return bool(request.body.get("stream"))

    def ids(self, request: WireRequest) -> Ids | None:
        """The correlation ids that the request names."""
        return None

    def stands_alone(self, request: WireRequest) -> bool:
        """True if it neither offers tools nor answers them, so that it can be read later. It must be cheap."""
        return False

    def query(self, request: WireRequest) -> str | None:
        """The text of a request that may be the first step of a retrieval. Such a request does not stand alone."""
        return None

    def parse(self, data: bytes) -> Any:
        """A reply that is not streamed. A format may leave out what is large and never read."""
        return loads(data)

    def is_reply(self, response: WireResponse) -> bool:
        for key in self.reply_keys:
            if response.body.get(key) is not None:
                return True
        return not self.reply_keys

    def error_code(self, response: WireResponse) -> str | None:
        """For a status of 300 or more. A body that is a list is given as its first item."""
        return provider_code(response.body)


def loads(data: bytes) -> Any:
    """None if it is not JSON."""
    try:
        return orjson.loads(data)
    except ValueError:
        try:  # the SDKs accept lone surrogates, NaN and a BOM, which orjson refuses
            return json.loads(data)
        except (ValueError, RecursionError):
            return None
