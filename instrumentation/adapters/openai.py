"""The openai SDK. The tap reads its calls; this shows it retries and exceptions, and asks for a stream's usage."""

import sys
from typing import Any

from spanloom import settings
from spanloom.core.guard import contained
from spanloom.instrumentation.http import sdk_hooks, stream_usage
from spanloom.instrumentation.http.attempts import SdkCall


def install() -> None:
    sdk_hooks.watch_stainless(sys.modules["openai._base_client"], _begin)


def _begin(client: Any, cast_to: Any, options: Any, *args: Any, **kwargs: Any) -> SdkCall:
    call = sdk_hooks.stainless_call("openai", client, options)
    if not call.reads_whole and settings.current().stream_usage:
        with contained:
            call.sieve = stream_usage.ask(options, client._base_url.host)
    return call
