"""Gives a recorded result, which is JSON, the form in which the real function returned it."""

import builtins
import dataclasses
import sys
import typing
from copy import deepcopy
from typing import Any

from spanloom.core.frozen import dumps, parsed
from spanloom.instrumentation.retrieval import Document
from spanloom.workbench.datasets.cases import Json


def return_type(function: Any) -> Any:
    try:
        return typing.get_type_hints(function).get("return")
    except (NameError, TypeError):  # a name that only the type checker imports
        return None


def raise_if_failed(call: Json) -> None:
    """Raise the recorded exception as its own class, if that is loaded. A dataset never causes an import."""
    if "error" not in call:
        return
    place, _, name = call["error"]["type"].rpartition(".")
    module = sys.modules.get(place) if place else builtins
    kind = vars(module).get(name) if module else None
    if not (isinstance(kind, type) and issubclass(kind, Exception)):
        kind = type(name, (Exception,), {})
    message = call["error"].get("message", "")
    try:
        error = kind(message.strip("'") if kind is KeyError else message)
    except Exception:  # its constructor wants more than the recording has
        base = kind if not kind.__module__.startswith("pydantic") else ValueError
        error = Exception.__new__(type(name, (base,), {"__str__": lambda _: message}))
    raise error


def tool_result(call: Json, wanted: Any) -> Any:
    raise_if_failed(call)
    result = deepcopy(call["result"])
    if wanted is str:
        return result if isinstance(result, str) else dumps(result).decode()
    if _has_model(wanted) and "pydantic" in sys.modules:
        return sys.modules["pydantic"].TypeAdapter(wanted).validate_python(parsed(result))
    return wanted(**result) if isinstance(wanted, type) and dataclasses.is_dataclass(wanted) else result


def of_function(call: Json, wanted: Any) -> Any:
    """Of a plain function. If it does not say what it returns, that is text where the model was told the same text."""
    return tool_result(call, str if wanted is None and call.get("as_text") else wanted)


def of_generator(call: Json, wanted: Any) -> list[Any]:
    """Its items. The recording has what the model was told: a list of them, or else one text, which comes whole."""
    text, item = tool_result(call, str), next(iter(typing.get_args(wanted)), None)
    if not isinstance(items := parsed(text), list) or (item is str and not all(isinstance(it, str) for it in items)):
        return [tool_result(call, item or str)]
    return [tool_result({"result": each}, item) for each in items]


def of_mcp(call: Json, kind: Any) -> Any:
    """`kind` is the SDK's `CallToolResult`. A span holds its one text, or its blocks, or its structured content."""
    raise_if_failed(call)
    result = call["result"]
    wire: Json = {"isError": bool(call.get("is_error"))}
    if isinstance(result, list) and all(isinstance(block, dict) and "type" in block for block in result):
        return kind.model_validate(wire | {"content": result})
    wire["content"] = [] if result is None else [{"type": "text", "text": tool_result(call, str)}]
    if result is not None and not wire["isError"]:
        wire["structuredContent"] = data if isinstance(data := parsed(result), dict) else {"result": data}
    return kind.model_validate(wire)


def _has_model(wanted: Any) -> bool:
    is_model = hasattr(wanted, "model_fields") or dataclasses.is_dataclass(wanted)
    return is_model or any(map(_has_model, typing.get_args(wanted)))


def documents(call: Json, kind: Any) -> list[Any]:
    """As texts, `spanloom.Document`s or LangChain documents if `kind` is one of those, and otherwise as dicts."""
    raise_if_failed(call)
    found = [Document(**row) for row in call["documents"]]
    if kind is str:
        return [document.text or "" for document in found]
    if kind is Document:
        return found
    if "page_content" in getattr(kind, "model_fields", ()):
        return [
            kind(row.get("text", ""), id=row.get("id"), metadata={key: row[key] for key in row.keys() - {"id", "text"}})
            for row in call["documents"]
        ]
    return deepcopy(call["documents"])  # type: ignore[no-any-return]
