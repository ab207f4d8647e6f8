"""A case, and the JSON Lines file of cases that people keep in git and edit by hand."""

import json
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from spanloom.core.errors import UserError
from spanloom.core.frozen import dumps
from spanloom.core.keys import version_hash
from spanloom.workbench.evaluation.expectations import Expected

Json = dict[str, Any]
MAX_LINE_BYTES = 2**25


def _object(required: list[str], **properties: Any) -> Json:
    return {"type": "object", "required": required, "properties": properties, "additionalProperties": False}


def _list(item: Json) -> Json:
    return {"type": "array", "items": item}


_TEXT, _COUNT, _RECORDING = {"type": "string"}, {"type": "integer", "minimum": 0}, {"$ref": "#/$defs/recording"}
_ERROR = _object(["type"], type=_TEXT, message=_TEXT, status={"type": "integer", "minimum": 400, "maximum": 599})
_OUTCOME = {"error": _ERROR, "withheld": _TEXT}
_REPLY = _object(
    [],
    prompt=_TEXT,
    model=_TEXT,
    text=_TEXT,
    tool_calls=_list(_object(["name"], id=_TEXT, name=_TEXT, arguments={})),
    finish_reason=_TEXT,
    input_tokens=_COUNT,
    output_tokens=_COUNT,
    cache_read_tokens=_COUNT,
    **_OUTCOME,
)
_LENGTH = {"type": "integer", "minimum": 1, "maximum": 2**16}
_EMBEDDING = _object([], model=_TEXT, dimensions=_LENGTH, input_tokens=_COUNT, error=_ERROR)
_FLAG = {"type": "boolean"}
_TOOL = _object(
    ["name"],
    name=_TEXT,
    arguments={},
    result={},
    side_effect=_FLAG,
    inferred=_FLAG,
    as_text=_FLAG,
    is_error=_FLAG,
    inside=_RECORDING,
    **_OUTCOME,
)
_DOCUMENT = _object([], id=_TEXT, score={"type": "number"}, source=_TEXT, text=_TEXT)
_RETRIEVAL = _object(["name"], name=_TEXT, query=_TEXT, documents=_list(_DOCUMENT), inside=_RECORDING, **_OUTCOME)
_CASE = _object(
    ["input"],
    id={"type": ["string", "integer"]},
    input={},
    turns=_list({}),
    history=_list({"type": "object"}),
    expected={},
    tags=_list(_TEXT),
    metadata={"type": "object"},
    source={"type": "object", "properties": {"tools": _list(_TEXT), "reads": _list(_TEXT)}},
    recorded=_RECORDING,
) | {
    "$defs": {
        "recording": _object(
            [],
            answer=_TEXT,
            tools=_list(_TOOL),
            reads=_list(_TOOL),
            retrievals=_list(_RETRIEVAL),
            replies=_list(_REPLY),
            embeddings=_list(_EMBEDDING),
        )
    }
}


@dataclass(frozen=True)
class Case:
    id: str
    input: Any
    history: list[Json] = field(default_factory=list)
    expected: Expected = field(default_factory=Expected)
    source: Json = field(default_factory=dict)
    recorded: Json = field(default_factory=dict)
    turns: list[Any] = field(default_factory=list)  # the inputs that follow the first, in a whole conversation
    tags: list[str] = field(default_factory=list)
    metadata: Json = field(default_factory=dict)

    @classmethod
    def parse(cls, line: str) -> "Case":
        if len(line) > MAX_LINE_BYTES:
            raise UserError(f"a case can have up to {MAX_LINE_BYTES:,} characters")
        try:
            given = json.loads(line, object_pairs_hook=_without_twins)
        except json.JSONDecodeError as wrong:
            raise UserError(f"not JSON ({wrong.msg}, at column {wrong.colno}); a case is one line") from None
        except RecursionError:
            raise UserError("it is nested too deeply") from None
        return cls.of(given)

    @classmethod
    def of(cls, given: Any) -> "Case":
        try:
            error = next(_validator().iter_errors(given), None)
        except RecursionError:
            raise UserError("it is nested too deeply") from None
        if error is not None:
            raise UserError(f"{error.json_path.removeprefix('$').lstrip('.') or 'the case'}: {error.message[-200:]}")
        # Not the line number: a baseline must still know the case after others are added above it.
        asked = [given["input"], given.get("history"), *given.get("turns", ())]
        key = str(given.pop("id", "")) or version_hash(dumps(asked, sort_keys=True))
        return cls(id=key, **given | {"expected": Expected.parse(given.get("expected") or {})})

    def line(self) -> str:
        """Equal for equal cases. What people edit comes first."""
        values = vars(self) | {"expected": self.expected.as_json()}
        order = ("id", "input", "turns", "expected", "tags", "metadata", "history", "source", "recorded")
        kept = {key: values[key] for key in order if values[key] or key in ("input", "expected")}
        return json.dumps(kept, ensure_ascii=False)


def _without_twins(pairs: list[tuple[str, Any]]) -> Json:
    found: Json = {}
    for key, value in pairs:
        if key in found:
            raise UserError(f"{key!r} stands twice in one object")
        found[key] = value
    return found


@cache
def _validator() -> Any:
    from jsonschema import Draft202012Validator

    return Draft202012Validator(_CASE)


def read_cases(path: Path) -> list[Case]:
    """Every case in a file; or an error that names the first bad line."""
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        number = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {number}: not UTF-8; save the file in that encoding") from None
    lines: dict[str, int] = {}
    cases = []
    for number, line in enumerate(text.split("\n"), 1):
        if not (line := line.strip()):
            continue
        try:
            case = Case.parse(line)
            if lines.setdefault(case.id, number) != number:
                raise UserError(f"line {lines[case.id]} has the same id, {case.id}; give each case an `id` of its own")
        except ValueError as error:
            raise UserError(f"{path}, line {number}: {error}") from None
        cases.append(case)
    if not cases:
        raise UserError(f"{path} has no cases")
    return cases
