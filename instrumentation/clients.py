"""The seam that the openai and anthropic SDKs share: both send every call style through one base client."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from opentelemetry.context import get_current

from spanloom.core.bounded import Recent
from spanloom.core.guard import contained
from spanloom.core.patching import Function, patch
from spanloom.instrumentation import driver
from spanloom.instrumentation.formats.base import WireFormat, WireRequest
from spanloom.instrumentation.http.exchange import Exchange, Server
from spanloom.instrumentation.http.tap import Sieve

_servers: Recent[int, tuple[object, Server]] = Recent(256)


class Sdk(NamedTuple):
    endpoints: Mapping[str, WireFormat]
    provider: Callable[[Any], str]
    """The provider's name, from a client."""
    prepare_stream: Callable[[Any, str], Sieve | None] | None = None
    """Given a streamed request's options and its provider, may change the options. Its sieve undoes the effect."""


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
            exchange.call.op.retries = (exchange.call.op.retries or 0) + 1
        return wait(*args, **kwargs)

    return wrapper


def _current_exchange() -> Exchange | None:
    call: Any = get_current().get(driver.CALL_KEY)
    return call.owner if call is not None and type(call.owner) is Exchange else None


def _begin(sdk: Sdk, client: Any, options: Any) -> Exchange | None:
    with contained:
        fields = options.__dict__
        endpoint, body = sdk.endpoints.get(fields["url"]), fields.get("json_data")
        if endpoint is None or not driver.is_active() or fields["method"] != "post" or type(body) is not dict:
            return None
        known = _servers.get(id(client._base_url)) or _server(sdk, client)
        extra = fields.get("extra_json")  # the SDK does not copy this, so it is still the application's
        exchange = Exchange(
            endpoint,
            WireRequest(fields["url"], {}, {}, {**body, **extra} if extra else body),
            known[1],
            is_private=not extra,
        )
        if sdk.prepare_stream is not None and body.get("stream"):
            with contained:
                exchange.sieve = sdk.prepare_stream(options, known[1][0])
        return exchange
    return None


def _server(sdk: Sdk, client: Any) -> tuple[object, Server]:
    url = client._base_url  # kept in the entry, so that its id is not used again
    port = url.port or {"https": 443, "http": 80}.get(url.scheme)
    return _servers.put(id(url), (url, (sdk.provider(client), url.host or None, port)))
