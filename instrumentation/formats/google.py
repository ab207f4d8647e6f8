"""What Google's APIs share: their spellings, platforms and counts."""

import re
from typing import Any

from spanloom.instrumentation.formats.base import Json, WireRequest
from spanloom.instrumentation.formats.fields import as_dict, count, dicts, total
from spanloom.semconv.operation import Operation

_SNAKE = re.compile(r"_([a-z])")
_BILLED_BY_PROMPT = re.compile(r"gemini-[12]\.")  # later models bill each search


def camel(value: Any) -> Json:
    """An object of a request. The API takes `max_output_tokens` for `maxOutputTokens`, and the SDK sends both kinds."""
    given = as_dict(value)
    if "_" not in "".join(given):
        return given
    return {_SNAKE.sub(lambda match: match[1].upper(), key): item for key, item in given.items()}


def listed(value: Any) -> list[Json]:
    """The API takes one object in place of a list."""
    return [value] if type(value) is dict else dicts(value)


def read_platform(op: Operation, request: WireRequest) -> None:
    if "/publishers/" in request.path or "/locations/" in request.path:
        op.provider = "gcp.vertex_ai"


def read_usage(op: Operation, usage: Json) -> None:
    get = usage.get
    op.input_tokens = total(get("promptTokenCount"), get("toolUsePromptTokenCount"))
    op.output_tokens = total(get("candidatesTokenCount"), get("thoughtsTokenCount"))
    op.cache_read_tokens, op.reasoning_tokens = count(get("cachedContentTokenCount")), count(get("thoughtsTokenCount"))
    read_modalities(op, get("promptTokensDetails"), get("candidatesTokensDetails"), "tokenCount")
    if type(tier := get("trafficType") or get("serviceTier")) is str and not tier.lower().endswith("unspecified"):
        op.service_tier = tier.lower().removeprefix("on_demand_")


def read_modalities(op: Operation, given: Any, produced: Any, key: str) -> None:
    """From lists of `{"modality": ..., key: tokens}`."""
    read, made = (
        {str(each.get("modality")).lower(): count(each.get(key)) for each in dicts(side)} if side else {}
        for side in (given, produced)
    )
    if "audio" in read or "image" in read:
        op.audio_input_tokens, op.image_input_tokens = read.get("audio"), read.get("image")
    if "audio" in made or "image" in made:
        op.audio_output_tokens, op.image_output_tokens = made.get("audio"), made.get("image")
    if "video" in made or ("video" in read and op.operation == "embeddings"):  # these have rates of their own
        op.cost_partial = True


def read_searches(op: Operation, queries: int) -> None:
    if queries:
        op.web_searches = 1 if _BILLED_BY_PROMPT.search(op.response_model or op.request_model or "") else queries
