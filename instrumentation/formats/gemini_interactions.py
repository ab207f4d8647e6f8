"""Gemini's Interactions API."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, ClassVar

from spanloom.core.recorder import Ids
from spanloom.instrumentation import driver
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.formats import fields
from spanloom.instrumentation.formats.background import BackgroundFormat, Fetch
from spanloom.instrumentation.formats.base import Json, WireRequest
from spanloom.instrumentation.formats.conversation import answered, as_message
from spanloom.instrumentation.formats.fields import as_dict, count, dicts, total
from spanloom.instrumentation.formats.google import listed, read_modalities, read_platform, read_searches
from spanloom.instrumentation.formats.parts import result_of, server_result_part
from spanloom.instrumentation.messages import (
    Dialect,
    Part,
    Prompt,
    Reply,
    media_part,
    server_call_part,
    text_part,
    tool_call_part,
    tool_result_part,
)
from spanloom.semconv.operation import Operation

_CONFIG: fields.Table = {
    **fields.SAMPLING,
    "max_output_tokens": ("max_tokens", int),
    "stop_sequences": ("stop_sequences", tuple),
    "seed": ("seed", int),
    "thinking_level": ("reasoning_level", str),
}
_REPLY: fields.Table = {
    "id": ("response_id", str),
    "model": ("response_model", str),
    "status": ("response_status", str),
    "service_tier": ("service_tier", str),
}
_MEDIA = ("image", "audio", "video", "document")
_ROLES = {"user": "user", "user_input": "user", "system_input": "system", "function_result": "tool"}
_REASONS = {
    "completed": "stop",
    "requires_action": "tool_calls",
    **dict.fromkeys(("incomplete", "budget_exceeded", "requires_continuation"), "length"),
}
_VERSIONED = re.compile(r"/v\d\w*/(?:projects/[^/]+/locations/[^/]+/)?interactions")


def _role(step: Any) -> str:
    return _ROLES.get(str(as_dict(step).get("type") or as_dict(step).get("role")), "assistant")


def _content(content: Any) -> list[Part]:
    return [text_part(content)] if type(content) is str else [part for each in listed(content) for part in _parts(each)]


def _parts(step: Any) -> list[Part]:
    """Of a step, or of an item of content."""
    get = as_dict(step).get
    kind = str(get("type"))
    if kind == "text":
        return [text_part(get("text"))]
    if kind in _MEDIA:
        return [media_part(kind, url=get("uri"), data=get("data"), mime_type=get("mime_type"))]
    if kind == "thought":
        return [{**part, "type": "reasoning"} for part in _content(get("summary")) if part["type"] == "text"]
    if kind == "function_call":
        return [tool_call_part(get("id"), get("name"), get("arguments"))]
    if kind == "function_result":
        is_content = type(result := get("result")) is list and all("type" in as_dict(each) for each in result)
        result = result_of(_content(result)) if is_content else result
        return [tool_result_part(get("call_id"), result, get("is_error"), get("name"))]
    if kind.endswith("_call"):
        name = get("name") or kind.removesuffix("_call")
        return [server_call_part(get("id"), name, {"type": kind, "arguments": get("arguments")})]
    if kind.endswith("_result"):
        return [server_result_part(get("call_id"), {"type": kind, "result": get("result")})]
    return _content(get("content"))


DIALECT = Dialect(_role, _parts)


class _Assembler:
    def __init__(self) -> None:
        self.has_output = self.complete = False
        self._interaction: Json = {}
        self._steps: defaultdict[int, Json] = defaultdict(dict)
        self._texts: defaultdict[tuple[int, str], list[str]] = defaultdict(list)

    def feed(self, events: Iterable[Json]) -> None:
        for event in events:
            index = count(event.get("index")) or 0
            if delta := as_dict(event.get("delta")):
                self._add(index, delta)
            elif step := as_dict(event.get("step")):
                self._steps[index] = {**step}
                self.has_output |= bool(step.get("name") or step.get("content") or step.get("summary"))
            elif event.get("error"):
                self._interaction["errors"], self.complete = [event["error"]], True
            elif "index" not in event:
                self._interaction.update(
                    {key: it for key, it in as_dict(event.get("interaction", event)).items() if it}
                )
                self.complete |= event.get("event_type") == "interaction.completed"

    def _add(self, index: int, delta: Json) -> None:
        kind, step = delta.get("type"), self._steps[index]
        key = "summary" if kind == "thought_summary" else "arguments" if kind == "arguments_delta" else "content"
        text = delta.get("text") or delta.get("arguments") or as_dict(delta.get("content")).get("text")
        if type(text) is str:
            self._texts[index, key].append(text)
        elif kind in _MEDIA:
            step.setdefault("media", []).append(delta)
        elif kind == step.get("type"):  # a hosted tool's call or result, whole
            step.update(delta)
        self.has_output |= bool(text) or kind in _MEDIA

    def body(self) -> Json:
        steps = {index: {**step} for index, step in sorted(self._steps.items())}
        for (index, key), pieces in self._texts.items():
            step = steps[index]
            begun = [str(each.get("text") or "") for each in dicts(step.get(key))]
            text = "".join([*begun, *pieces])
            step[key] = text if key == "arguments" else [{"type": "text", "text": text}]
        for step in steps.values():
            step["content"] = [*dicts(step.get("content")), *dicts(step.get("media"))]
        return {"steps": list(steps.values()), **self._interaction}


class GeminiInteractions(BackgroundFormat):
    routes = ("POST /interactions",)
    provider = "gcp.gemini"
    operation = "generate_content"
    parameters: ClassVar[fields.Table] = {**fields.SAMPLING, "previous_interaction_id": ("previous_response_id", str)}
    reply_keys = ("steps", "usage", "status")
    assembler = _Assembler
    tool_call_marks = (b'"function_call"', b'"requires_action"')

    def accepts(self, request: WireRequest) -> bool:
        """`/interactions` is a common path, and `agent` a common key, so an agent needs Google's mark."""
        body = request.body
        is_named = type(body.get("model")) is str or ("agent" in body and _is_googles(request))
        has_input = "input" in body or "previous_interaction_id" in body
        return is_named and has_input and _VERSIONED.search(request.path) is not None

    def ids(self, request: WireRequest) -> Ids | None:
        return driver.correlation_ids(request.body["labels"]) if "labels" in request.body else None

    def prompt(self, body: Json) -> Prompt:
        given, tools, previous = body.get("input"), dicts(body.get("tools")), body.get("previous_interaction_id")
        steps = listed(given)
        if given and all(step.get("type") in ("text", *_MEDIA) for step in steps):
            steps = [{"type": "user_input", "content": given}]
        forced = len(tools) == 1 and as_dict(body.get("generation_config")).get("tool_choice") == "any"
        system = as_message(body.get("system_instruction"))
        return Prompt(steps, DIALECT, tools, system, forced, previous if type(previous) is str else None)

    def output_format(self, body: Json) -> tuple[Any, Any]:
        for wanted in listed(body.get("response_format")):
            if wanted.get("mime_type") == "application/json":
                return "json_object", wanted.get("schema")
        return None, None

    def read_options(self, op: Operation, request: WireRequest) -> None:
        read_platform(op, request)
        fields.copy_fields(op, as_dict(request.body.get("generation_config")), _CONFIG)
        if op.request_model is None and type(agent := request.body.get("agent")) is str:
            op.request_model, op.name = agent, f"{op.name} {agent}"

    def read_outcome(self, call: Call, body: Json) -> Reply:
        op = call.op
        fields.copy_fields(op, body, _REPLY)
        _read_usage(op, as_dict(body.get("usage")))
        if body.get("agent") or body.get("environment_id"):  # its tools and its sandbox are billed apart
            op.cost_partial = True
        if (errors := dicts(body.get("errors"))) or op.response_status == "failed":
            fields.failed_in_body(call, errors[0] if errors else {})
        said = [step for step in dicts(body.get("steps")) if _role(step) == "assistant"]
        said = said or dicts(body.get("outputs"))  # Lyria still answers in the API's first shape
        return answered(call, [(_content(said), _REASONS.get(op.response_status or ""))])


class FetchedInteraction(Fetch):
    routes = ("GET /interactions/{id}", "POST /interactions/{id}/cancel")
    provider = "gcp.gemini"
    assembler = _Assembler

    def accepts(self, request: WireRequest) -> bool:
        return _is_googles(request) and _VERSIONED.search(request.path) is not None

    def read_request(self, request: WireRequest) -> tuple[Operation, Prompt | None]:
        op, _ = super().read_request(request)
        read_platform(op, request)
        return op, None


def _is_googles(request: WireRequest) -> bool:
    return (
        "x-goog-api-key" in request.headers or "x-goog-api-client" in request.headers or "/locations/" in request.path
    )


def _read_usage(op: Operation, usage: Json) -> None:
    get = usage.get
    op.input_tokens = total(get("total_input_tokens"), get("total_tool_use_tokens"))
    op.output_tokens = total(get("total_output_tokens"), get("total_thought_tokens"))
    op.cache_read_tokens, op.reasoning_tokens = count(get("total_cached_tokens")), count(get("total_thought_tokens"))
    read_modalities(op, get("input_tokens_by_modality"), get("output_tokens_by_modality"), "tokens")
    for tool in dicts(get("grounding_tool_count")):
        if tool.get("type") == "google_search":
            read_searches(op, count(tool.get("count")) or 0)
        elif tool.get("count"):
            op.cost_partial = True
