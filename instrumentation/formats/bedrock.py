"""What Bedrock adds to any model's call: an id, an error's name, a tier, and a guardrail."""

from typing import Any

from spanloom.instrumentation.failures import provider_code
from spanloom.instrumentation.formats.base import WireFormat, WireRequest, WireResponse
from spanloom.instrumentation.formats.fields import count, total
from spanloom.semconv.operation import Operation


class BedrockFormat(WireFormat):
    provider = "aws.bedrock"

    def streams(self, request: WireRequest) -> bool:
        return request.path.endswith("-stream")

    def error_code(self, response: WireResponse) -> str | None:
        return aws_error_code(response)


def aws_error_code(response: WireResponse) -> str | None:
    name = response.headers.get("x-amzn-errortype") or str(response.body.get("__type") or "")
    return provider_code({"code": name.partition(":")[0].rpartition("#")[2]}) or provider_code(response.body)


def read_service(op: Operation, response: WireResponse, tier: Any, latency: Any) -> None:
    op.response_id = op.response_id or response.headers.get("x-amzn-requestid")
    if latency == "optimized":  # it has a price of its own, as a tier has
        op.service_tier = "optimized"
    elif tier and type(tier) is str:
        op.service_tier = tier


def read_counts(op: Operation, uncached: Any, produced: Any, read: Any, written: Any) -> None:
    """Bedrock's input count leaves the cache's out; ours has them."""
    op.input_tokens = None if count(uncached) is None else total(uncached, read, written)
    op.output_tokens, op.cache_read_tokens, op.cache_write_tokens = count(produced), count(read), count(written)
