"""The conventions' message parts that only wire formats have cause to build."""

from typing import Any

from spanloom.instrumentation.formats.base import Json
from spanloom.instrumentation.formats.fields import as_dict
from spanloom.instrumentation.messages import Part


def server_result_part(call_id: Any, response: Any) -> Part:
    return {"type": "server_tool_call_response", "id": call_id, "server_tool_call_response": response}


def blob_part(modality: str, mime_type: Any, size: Any) -> Part:
    return {"type": "blob", "modality": modality, "mime_type": mime_type, "content": "", "size": size}


def upload_parts(modality: str, form: Json) -> list[Part]:
    files = [as_dict(file) for value in form.values() for file in (value if type(value) is list else [value])]
    return [blob_part(modality, file["mime_type"], file.get("size")) for file in files if "mime_type" in file]


def result_of(parts: list[Part]) -> Any:
    """A tool's result as the application had it, before it was wrapped in parts."""
    if len(parts) == 1 and parts[0]["type"] in ("text", "json"):
        return parts[0]["content"]
    is_text = all(part["type"] == "text" for part in parts)
    return "".join([str(part["content"]) for part in parts]) if is_text else parts
