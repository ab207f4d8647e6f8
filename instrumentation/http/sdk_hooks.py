"""Hooks in the providers' SDKs, for what the wire cannot show."""

from typing import Any

from spanloom.instrumentation.formats.base import Json
from spanloom.instrumentation.http.attempts import SdkCall
from spanloom.instrumentation.http.sdks import SDKS
from spanloom.instrumentation.http.watching import Begin, watch

# Where a schema can stand. The SDKs do not copy one, so the application can still change it.
_SCHEMA_KEYS = frozenset(("response_format", "text", "output_config", "output_format"))
_GROWING = frozenset(("messages", "input", "prompt", "system", "tools", "stop", "stop_sequences"))


def install(module: Any) -> None:
    sdk = SDKS[module.__name__]

    def begin(args: Any, kwargs: Any) -> SdkCall | None:
        return None if sdk.is_aws and "bedrock" not in args[0]._endpoint._endpoint_prefix else SdkCall(sdk.provider)

    for function in sdk.functions:
        kind, _, name = function.rpartition(".")
        watch(getattr(module, kind, None) if kind else module, name, begin, optional=True)


def mute(base_client: Any) -> None:
    """Keep from the tap the calls of openai or anthropic, where the user has switched that off."""
    watch_stainless(base_client, _muted_call)


def watch_stainless(base_client: Any, begin: Begin) -> None:
    """For the `_base_client` module of openai or anthropic."""
    # Newer anthropic SDKs turn the body into plain data inside `request`, and send it with `_request`.
    name = "_request" if hasattr(base_client.SyncAPIClient, "_copy_and_prepare") else "request"
    for client in (base_client.SyncAPIClient, base_client.AsyncAPIClient):
        watch(client, name, begin)


def options_of(args: Any, kwargs: Any) -> Any:
    """`request` takes the client, the type of the result and these."""
    return args[2] if len(args) > 2 else kwargs["options"]


def stainless_call(provider: str, args: Any, kwargs: Any) -> SdkCall:
    """It hands the tap the body as data, since parsing a long history again would cost more than all the rest."""
    given, call = options_of(args, kwargs).__dict__, SdkCall(provider)
    body: Json | None = given.get("json_data")
    if type(body) is dict:
        call.reads_whole = call.outermost is None and not body.get("stream")
        is_final = not (given.get("extra_json") or given.get("files") or args[0].__dict__.get("_middleware"))
        if is_final and _SCHEMA_KEYS.isdisjoint(body):
            # `client.post` sends the application's own body, to whose messages it will soon add.
            call.body = body = body.copy()
            for key in _GROWING & body.keys():
                if type(body[key]) is list:
                    body[key] = body[key][:]
            call.path = given["url"].partition("?")[0]
    return call


def _muted_call(args: Any, kwargs: Any) -> SdkCall:
    call = SdkCall(None)
    call.muted = True
    return call
