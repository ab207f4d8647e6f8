"""What OpenAI's APIs share: ids, parameters, content parts and usage."""

from typing import Any

from spanloom.core.recorder import Ids
from spanloom.instrumentation import driver
from spanloom.instrumentation.formats import fields
from spanloom.instrumentation.formats.base import Json, WireFormat, WireRequest
from spanloom.instrumentation.formats.fields import as_dict, count
from spanloom.instrumentation.messages import Part, media_part, text_part
from spanloom.semconv import attributes as A
from spanloom.semconv.operation import Operation

PARAMETERS: fields.Table = {
    **fields.SAMPLING,
    "max_completion_tokens": ("max_tokens", int),
    "max_output_tokens": ("max_tokens", int),
    "frequency_penalty": ("frequency_penalty", float),
    "presence_penalty": ("presence_penalty", float),
    "seed": ("seed", int),
    "random_seed": ("seed", int),
    "n": ("choice_count", int),
    "reasoning_effort": ("reasoning_level", str),
    "previous_response_id": ("previous_response_id", str),
    "dimensions": ("dimensions", int),
    "encoding_format": ("encoding_formats", tuple),
}
REPLY: fields.Table = {
    "id": ("response_id", str),
    "model": ("response_model", str),
    "service_tier": ("service_tier", str),
    "system_fingerprint": ("system_fingerprint", str),
}
_CACHED = ("prompt_cache_hit_tokens", "cached_tokens", "num_cached_tokens")  # DeepSeek, Kimi and Mistral


class OpenAIFormat(WireFormat):
    provider = "openai"

    def ids(self, request: WireRequest) -> Ids | None:
        body = request.body
        ids = driver.correlation_ids(body["metadata"]) if "metadata" in body else None
        user = body.get("user") or body.get("safety_identifier")
        return {A.USER_ID: str(user), **(ids or {})} if user is not None and isinstance(user, str | int) else ids


def names_model(request: WireRequest) -> bool:
    """Azure names a deployment in the path instead."""
    return isinstance(request.body.get("model"), str) or "model" in request.named


def content_parts(content: Any) -> list[Part]:
    if type(content) is str:
        return [{"type": "text", "content": content}] if content else []
    return [_part(item) for item in content] if isinstance(content, list | tuple) else []


def _part(item: Any) -> Part:
    if not isinstance(item, dict):
        return text_part(item if isinstance(item, str) else "")
    kind = str(item.get("type"))
    inner = item.get(kind)
    if "text" in item:
        return text_part(item["text"], "reasoning" if kind in ("summary_text", "reasoning_text") else "text")
    if kind == "refusal":
        return text_part(inner)
    if kind == "thinking":
        return text_part("".join([part["content"] for part in content_parts(inner) if "content" in part]), "reasoning")
    if kind in ("image_url", "input_image", "video_url"):
        url = item.get("image_url") or inner
        url = url.get("url") if isinstance(url, dict) else url
        return media_part("video" if kind == "video_url" else "image", url=url, file_id=item.get("file_id"))
    if kind == "input_audio":
        audio = inner if type(inner) is dict else {"data": inner}  # Mistral gives the data bare
        return media_part("audio", data=audio.get("data"), mime_type=audio.get("format") and f"audio/{audio['format']}")
    if kind == "document_url":
        return media_part("document", url=inner)
    if kind in ("file", "input_file"):
        file = as_dict(inner) or item
        data = file.get("file_data")
        return media_part("document", url=file.get("file_url") or data, data=data, file_id=file.get("file_id"))
    return {"type": kind}


def result_text(output: Any) -> Any:
    """A tool's result as the application gave it; parts are converted, so that media is not kept."""
    if not isinstance(output, list | tuple):
        return output
    parts = content_parts(output)
    return parts[0]["content"] if len(parts) == 1 and parts[0]["type"] == "text" else parts


def read_usage(op: Operation, usage: Any, sent: str = "prompt_tokens", received: str = "completion_tokens") -> None:
    if type(usage) is not dict:
        return
    given, produced, total = count(usage.get(sent)), count(usage.get(received)), count(usage.get("total_tokens"))
    details = as_dict(usage.get(f"{sent}_details"))
    made = as_dict(usage.get(f"{received}_details"))
    reasoning = count(made.get("reasoning_tokens"))
    if details.get("audio_tokens") or details.get("image_tokens"):
        op.audio_input_tokens, op.image_input_tokens = _media(details)
    if made.get("audio_tokens") or made.get("image_tokens"):
        op.audio_output_tokens, op.image_output_tokens = _media(made)
    cached = details.get("cached_tokens")
    if cached is None:
        cached = next((usage[key] for key in _CACHED if key in usage), None)
    op.cache_read_tokens = count(cached)
    if type(tier := usage.get("service_tier")) is str:  # Mistral has it here
        op.service_tier = tier
    if details:
        op.cache_write_tokens = count(details.get("cache_write_tokens", details.get("cache_creation_input_tokens")))
    if "cache_read_input_tokens" in usage:  # a gateway in front of Claude keeps Anthropic's names
        op.cache_read_tokens = op.cache_read_tokens or count(usage["cache_read_input_tokens"])
        op.cache_write_tokens = op.cache_write_tokens or count(usage.get("cache_creation_input_tokens"))
    if given is not None and produced is not None and total and (unlisted := total - given - produced) > 0:
        if unlisted != reasoning and unlisted == (op.cache_read_tokens or 0) + (op.cache_write_tokens or 0):
            given += unlisted  # some of those leave the cache out of the input, as Anthropic does
        else:  # Gemini and xAI bill reasoning as output, but count it only in the total
            produced, reasoning = produced + unlisted, reasoning or unlisted
    op.input_tokens, op.output_tokens, op.reasoning_tokens = given, produced, reasoning
    if op.provider == "x_ai" and (ticks := count(usage.get("cost_in_usd_ticks"))):
        op.cost = ticks / 1e10
    elif "cost" in usage and op.provider == "openrouter" and type(usage["cost"]) in (int, float):
        upstream = as_dict(usage.get("cost_details")).get("upstream_inference_cost") if usage.get("is_byok") else 0
        op.cost = float(usage["cost"] + (upstream if isinstance(upstream, int | float) else 0))
    elif op.provider == "perplexity" and type(stated := as_dict(usage.get("cost")).get("total_cost")) is float:
        op.cost = stated


def _media(details: Json) -> tuple[int | None, int | None]:
    return count(details.get("audio_tokens")) or None, count(details.get("image_tokens")) or None
