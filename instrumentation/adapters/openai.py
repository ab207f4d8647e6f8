"""The openai SDK. The tap reads its calls; this shows it retries and exceptions, and asks for a stream's usage."""

import sys
from typing import Any

from spanloom import settings
from spanloom.core.guard import contained
from spanloom.instrumentation import driver
from spanloom.instrumentation.http import sdk_hooks, stream_usage
from spanloom.instrumentation.http.attempts import SdkCall


def install() -> None:
    sdk_hooks.watch_stainless(sys.modules["openai._base_client"], _begin)


def _begin(args: Any, kwargs: Any) -> SdkCall:
    call = sdk_hooks.stainless_call("openai", args, kwargs)
    if not call.reads_whole and settings.current().stream_usage and driver.is_active():
        with contained:
            call.sieve = stream_usage.ask(sdk_hooks.options_of(args, kwargs), args[0]._base_url.host)
    return call
