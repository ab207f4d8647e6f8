"""One HTTP exchange with a model provider. The openai and anthropic SDKs are built alike, and share this seam.

Everything is read from the JSON that is sent and received, so each call style of an SDK gives the same span.
"""

from collections.abc import Callable, Iterable
from time import time_ns
from typing import Any, NamedTuple, Protocol

from opentelemetry.context import attach, get_current

from spanloom.core.guard import contained
from spanloom.core.recorder import Ids
from spanloom.instrumentation import driver
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.messages import Prompt, Reply
from spanloom.instrumentation.models import ModelCall
from spanloom.instrumentation.patching import Function, patch
from spanloom.instrumentation.sse import loads
from spanloom.instrumentation.tap import Tap
from spanloom.semconv.operation import Operation

Json = dict[str, Any]


class Assembler(Protocol):
    """Builds, from a stream's events, the body that the same call would have had unstreamed."""

    has_output: bool
    complete: bool

    def feed(self, events: Iterable[Json]) -> None: ...

    def body(self) -> Json: ...


class Endpoint(NamedTuple):
    request: Callable[[Json], tuple[Operation, Prompt | None, Ids | None]]
    content: Callable[[Call, Json], None]
    """Keeps the request's content. Called only if it may be needed."""
    reply: Callable[[Call, Json], Reply | None]
    assembler: Callable[[], Assembler] | None = None
    parse: Callable[[bytes], Any] = loads


class Sdk(NamedTuple):
    endpoints: dict[str, Endpoint]
    provider: Callable[[Any], str]
    """The provider's name, from a client."""
    prepare: Callable[[Any], None] | None = None
    """Changes a request's options, where the user has asked for that."""


def install(base_client: Any, sdk: Sdk) -> None:
    """Patch an SDK's `_base_client` module."""
    # Newer anthropic SDKs turn the body into plain data inside `request`, and send it with `_request`.
    seam = "_request" if hasattr(base_client.SyncAPIClient, "_copy_and_prepare") else "request"
    patch(base_client.SyncAPIClient, seam, lambda request: _traced(request, sdk))
    patch(base_client.AsyncAPIClient, seam, lambda request: _traced_async(request, sdk))
    for client in (base_client.SyncAPIClient, base_client.AsyncAPIClient):
        # The async twins of these two return their coroutine, so one plain wrapper serves both.
        patch(client, "_process_response", _noting_response)
        patch(client, "_sleep_for_retry" if hasattr(client, "_sleep_for_retry") else "_retry_request", _counting_retry)


def _traced(request: Function, sdk: Sdk) -> Function:
    def wrapper(client: Any, cast_to: Any, options: Any, *args: Any, **kwargs: Any) -> Any:
        if (exchange := _begin(sdk, client, options)) is None:
            return request(client, cast_to, options, *args, **kwargs)
        with exchange:
            return request(client, cast_to, options, *args, **kwargs)

    return wrapper


def _traced_async(request: Function, sdk: Sdk) -> Function:
    async def wrapper(client: Any, cast_to: Any, options: Any, *args: Any, **kwargs: Any) -> Any:
        if (exchange := _begin(sdk, client, options)) is None:
            return await request(client, cast_to, options, *args, **kwargs)
        with exchange:
            return await request(client, cast_to, options, *args, **kwargs)

    return wrapper


def _noting_response(process: Function) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if (exchange := _current_exchange()) is not None:
            exchange.response = kwargs.get("response")
        return process(*args, **kwargs)

    return wrapper


def _counting_retry(wait: Function) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if (exchange := _current_exchange()) is not None:
            op = exchange.model.call.op
            op.retries = (op.retries or 0) + 1
        return wait(*args, **kwargs)

    return wrapper


def _current_exchange() -> "Exchange | None":
    call: Any = get_current().get(driver.CALL_KEY)
    return call.owner if call is not None and type(call.owner) is Exchange else None


def _begin(sdk: Sdk, client: Any, options: Any) -> "Exchange | None":
    with contained:
        fields = options.__dict__
        endpoint = sdk.endpoints.get(fields["url"])
        body = fields.get("json_data")
        if endpoint is None or driver.recorder is None or fields["method"] != "post" or type(body) is not dict:
            return None
        if sdk.prepare is not None:
            sdk.prepare(options)
        if extra := fields.get("extra_json"):
            body = {**body, **extra}
        op, prompt, ids = endpoint.request(body)
        op.client = True
        op.provider, op.server_address, op.server_port = _server(sdk, client)
        exchange = Exchange(ModelCall.for_request(op, prompt, ids), endpoint)
        if exchange.model.call.capture:
            with contained:
                endpoint.content(exchange.model.call, body)
        return exchange
    return None


def _server(sdk: Sdk, client: Any) -> tuple[str, str | None, int | None]:
    url = client._base_url
    known = _servers.get(id(url))
    if known is None or known[0] is not url:
        if len(_servers) > 256:
            _servers.clear()
        port = url.port or {"https": 443, "http": 80}.get(url.scheme)
        known = _servers[id(url)] = url, (sdk.provider(client), url.host or None, port)
    return known[1]


_servers: dict[int, tuple[Any, tuple[str, str | None, int | None]]] = {}


class Exchange:
    """`with exchange:` makes the model span current while the SDK sends the request, and then reads the outcome."""

    __slots__ = ("_context", "_token", "endpoint", "model", "response")

    def __init__(self, model: ModelCall, endpoint: Endpoint) -> None:
        self.model = model
        self.endpoint = endpoint
        self.response: Any = None
        self._context = model.call.context
        model.call.owner = self

    def __enter__(self) -> None:
        self._token = attach(self._context)

    def __exit__(self, kind: object, error: BaseException | None, frames: object) -> None:
        driver.restore(self._token)
        response, self.response = self.response, None
        with contained:
            if response is not None and response.status_code < 300:
                assembler = self.endpoint.assembler if self.model.call.op.stream else None
                body = response.__dict__.get("_content")
                if error is None and (assembler or body is None):
                    Tap(response, self.model.call, assembler and assembler(), self.finish)
                    return
                # An error here is the SDK's own, such as a reply that does not fit `parse`: the tokens were billed.
                self.finish(body, error)
        self.model.finish(None, error)

    def finish(self, body: bytes | Json | None, error: BaseException | None = None, end_ns: int = 0) -> None:
        end_ns = end_ns or time_ns()
        reply = None
        with contained:
            call = self.model.call
            found = self.endpoint.parse(body) if isinstance(body, bytes) else body
            if isinstance(found, dict):
                reply = self.endpoint.reply(call, found)
            elif body and call.op.status == "success":
                call.op.status, call.op.error_type = "failed", "invalid_response"
        self.model.finish(reply, error, end_ns)
