"""requests."""

from typing import Any

from spanloom.core.frozen import dumps
from spanloom.instrumentation.http.attempts import Attempt
from spanloom.instrumentation.http.clients.urllib3 import Urllib3Seam
from spanloom.instrumentation.http.filtering import watch_some
from spanloom.instrumentation.http.tap import address_of


class RequestsSeam(Urllib3Seam):
    def install(self, module: Any) -> None:
        may_match = self.tap.may_match
        watch_some(module.Session, "send", lambda args, _: may_match(args[1].url), self._begin_prepared)
        # The stock instrumentor wraps `send` after we do, so its span nests only under one that starts earlier.
        watch_some(module.Session, "request", lambda args, kwargs: may_match(kwargs.get("url") or args[2]), self._begin)

    def _begin_prepared(self, session: Any, request: Any, **kwargs: Any) -> Attempt | None:
        url = getattr(request, "url", None)
        if type(url) is not str or not (routed := self.tap.find(request.method, url)):
            return None
        return self.tap.begin(routed, address_of(url), request.headers, getattr(request, "body", None))

    def _begin(self, session: Any, method: Any, url: Any, *args: Any, **kwargs: Any) -> Attempt | None:
        if type(url) is not str or not (routed := self.tap.find(str(method), url)):
            return None
        data, json = kwargs.get("data"), kwargs.get("json")
        content = dumps(json) if json is not None and not data else data
        if args or kwargs.get("files") or not isinstance(content, bytes | str):
            return None  # `send` sees it encoded
        headers = session.headers.copy()
        headers.update(kwargs.get("headers") or ())
        return self.tap.begin(routed, address_of(url), headers, content)


def install(module: Any) -> None:
    RequestsSeam().install(module)
