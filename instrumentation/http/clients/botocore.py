"""botocore. A request is signed by the time it is seen here, and is only read."""

from typing import Any

from spanloom.instrumentation.hooks import watch
from spanloom.instrumentation.http.attempts import Attempt
from spanloom.instrumentation.http.clients.urllib3 import Urllib3Seam
from spanloom.instrumentation.http.tap import address_of


class BotocoreSeam(Urllib3Seam):
    def install(self, module: Any) -> None:
        watch(module.Endpoint, "_send", self._begin)

    def _begin(self, endpoint: Any, request: Any) -> Attempt | None:
        # An S3 object may have any name and any body.
        if not endpoint._endpoint_prefix.startswith("bedrock"):
            return None
        if not (routed := self.tap.find_url(request.method, request.url)):
            return None
        return self.tap.begin(routed, address_of(request.url), request.headers, request.body)


def install(module: Any) -> None:
    BotocoreSeam().install(module)
