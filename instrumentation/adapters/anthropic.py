"""The anthropic SDK. The tap reads its calls; this shows it retries and exceptions, and stills the SDK's own span."""

import sys
from typing import Any

from opentelemetry import trace

from spanloom.core.guard import contained
from spanloom.core.patching import Function, patch
from spanloom.instrumentation.http import sdk_hooks
from spanloom.instrumentation.http.attempts import SdkCall
from spanloom.runtime import runtime

_TRACED = ("/v1/messages", "/v1/messages?beta=true")


def install() -> None:
    base_client = sys.modules["anthropic._base_client"]
    sdk_hooks.watch_stainless(base_client, _begin)
    patch(base_client, "start_api_call_span", _unless_traced, optional=True)


def _begin(args: Any, kwargs: Any) -> SdkCall:
    return sdk_hooks.stainless_call("anthropic", args, kwargs)


def _unless_traced(start_span: Function) -> Function:
    """The SDK has a span of its own for each request. It stays for a tracer provider that the client was given."""

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with contained:
            tracer, _, options = args[:3]
            if runtime.recorder is not None and options.url in _TRACED:
                shared = getattr(trace.get_tracer_provider(), "_active_span_processor", None)
                if getattr(tracer, "span_processor", shared) is shared:
                    return None
        return start_span(*args, **kwargs)

    return wrapper
