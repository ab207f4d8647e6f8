"""botocore. A request is signed by the time it is seen here, and is only read."""

from typing import Any

from spanloom.instrumentation.http.attempts import Attempt
from spanloom.instrumentation.http.clients.urllib3 import Urllib3Seam
from spanloom.instrumentation.http.filtering import watch_some
from spanloom.instrumentation.http.tap import address_of


class BotocoreSeam(Urllib3Seam):
    def install(self, module: Any) -> None:
        # No other service is read: an S3 object may have any name and any body.
        watch_some(module.Endpoint, "_send", lambda args, _: "bedrock" in args[0]._endpoint_prefix, self._begin)

    def _begin(self, endpoint: Any, request: Any) -> Attempt | None:
        if not (routed := self.tap.find(request.method, request.url)):
            return None
        return self.tap.begin(routed, address_of(request.url), request.headers, request.body)


def install(module: Any) -> None:
    BotocoreSeam().install(module)
