"""botocore. A request is signed by the time it is seen here, and is only read."""

from typing import Any

from spanloom.instrumentation.http.attempts import Attempt
from spanloom.instrumentation.http.clients.urllib3 import Urllib3Seam
from spanloom.instrumentation.http.watching import watch


class BotocoreSeam(Urllib3Seam):
    def install(self, module: Any) -> None:
        watch(module.Endpoint, "_send", self._begin)

    def _begin(self, args: Any, kwargs: Any) -> Attempt | None:
        if "bedrock" not in args[0]._endpoint_prefix:  # an S3 object may have any name and any body
            return None
        request = args[1]
        target = self.tap.find(request.method, request.url)
        return self.tap.begin(target, request.headers, request.body) if target else None


def install(module: Any) -> None:
    BotocoreSeam().install(module)
