"""Hooks in the providers' SDKs, for what the wire cannot show."""

from collections.abc import Callable
from typing import Any

from spanloom.instrumentation.formats.base import Json
from spanloom.instrumentation.hooks import watch
from spanloom.instrumentation.http.attempts import SdkCall
from spanloom.instrumentation.http.filtering import watch_some
from spanloom.instrumentation.http.sdks import SDKS

# Where a schema can stand. The SDKs do not copy one, so the application can still change it.
_SCHEMA_KEYS = frozenset(("response_format", "text", "output_config", "output_format"))


def install(module: Any) -> None:
    sdk = SDKS[module.__name__]

    def begin(*args: Any, **kwargs: Any) -> SdkCall:
        return SdkCall(sdk.provider)

    for function in sdk.functions:
        kind, _, name = function.rpartition(".")
        owner = getattr(module, kind, None) if kind else module
        if sdk.may_matter is None:
            watch(owner, name, begin, optional=True)
        else:
            watch_some(owner, name, sdk.may_matter, begin)


def mute(base_client: Any) -> None:
    """Keep from the tap the calls of openai or anthropic, where the user has switched that off."""
    watch_stainless(base_client, _muted_call)


def watch_stainless(base_client: Any, begin: Callable[..., SdkCall]) -> None:
    """For the `_base_client` module of openai or anthropic. `begin` takes the client, the type and the options."""
    # Newer anthropic SDKs turn the body into plain data inside `request`, and send it with `_request`.
    name = "_request" if hasattr(base_client.SyncAPIClient, "_copy_and_prepare") else "request"
    for client in (base_client.SyncAPIClient, base_client.AsyncAPIClient):
        watch(client, name, begin)


def stainless_call(provider: str, client: Any, options: Any) -> SdkCall:
    """It hands the tap the body as data, since parsing a long history again would cost more than all the rest."""
    given, call = options.__dict__, SdkCall(provider)
    body: Json | None = given.get("json_data")
    if type(body) is dict:
        call.reads_whole = call.outermost is None and not body.get("stream")
        is_final = not (given.get("extra_json") or given.get("files") or client.__dict__.get("_middleware"))
        if is_final and _SCHEMA_KEYS.isdisjoint(body):
            # `client.post` sends the application's own body, to whose messages it will soon add.
            call.body = {key: value[:] if type(value) is list else value for key, value in body.items()}
            call.path = given["url"].partition("?")[0]
    return call


def _muted_call(*args: Any, **kwargs: Any) -> SdkCall:
    call = SdkCall(None)
    call.muted = True
    return call
