"""requests."""

from collections.abc import Mapping
from typing import Any

from spanloom.core.frozen import dumps
from spanloom.core.patching import when_imported
from spanloom.instrumentation.formats.base import Headers
from spanloom.instrumentation.http.attempts import Attempt
from spanloom.instrumentation.http.clients.urllib3 import Urllib3Seam
from spanloom.instrumentation.http.watching import watch

_STOCK = "opentelemetry.instrumentation.requests"


class RequestsSeam(Urllib3Seam):
    def install(self, module: Any) -> None:
        watch(module.Session, "send", self._begin_prepared)
        # The stock instrumentor wraps `send` after we do, so its span nests only under one that starts earlier.
        when_imported(_STOCK, lambda _: watch(module.Session, "request", self._begin), key=RequestsSeam)

    def _begin_prepared(self, args: Any, kwargs: Any) -> Attempt | None:
        request = args[1] if len(args) > 1 else kwargs.get("request")
        method, url = getattr(request, "method", None), getattr(request, "url", None)
        if type(url) is not str or type(method) is not str or not self.tap.may_match(method, url):
            return None
        target = self.tap.find(method, url)
        return self.tap.begin(target, _as_sent(request.headers), getattr(request, "body", None)) if target else None

    def _begin(self, args: Any, kwargs: Any) -> Attempt | None:
        method = args[1] if len(args) > 1 else kwargs.get("method")
        url = args[2] if len(args) > 2 else kwargs.get("url")
        if type(url) is not str or type(method) is not str or not self.tap.may_match(method, url):
            return None
        if (target := self.tap.find(method, url)) is None:
            return None
        data, json = kwargs.get("data"), kwargs.get("json")
        content = dumps(json) if json is not None and not data else data
        if len(args) > 3 or kwargs.get("files") or not isinstance(content, bytes | str):
            return None  # `send` sees it encoded
        return self.tap.begin(target, _as_sent(args[0].headers, kwargs.get("headers")), content)


def _as_sent(*layers: Any) -> Headers:
    """requests takes bytes too, and None to leave a header out."""
    given = {_text(name).lower(): value for it in layers if isinstance(it, Mapping) for name, value in it.items()}
    return {name: _text(value) for name, value in given.items() if value is not None}


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def install(module: Any) -> None:
    RequestsSeam().install(module)
