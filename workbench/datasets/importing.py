"""Reads cases from a spreadsheet, or from the dataset exports of Langfuse, LangSmith, Braintrust and OpenAI evals."""

import json
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from difflib import get_close_matches
from typing import Any

from spanloom.core.errors import UserError
from spanloom.workbench.datasets.cases import Case, Json
from spanloom.workbench.datasets.extraction import redacted
from spanloom.workbench.datasets.history import as_text
from spanloom.workbench.evaluation.expectations import Expected
from spanloom.workbench.evaluation.seals import sealed_text
from spanloom.workbench.sheets import Sheet, SheetRow, heading

MAX_BYTES = 2**28
_QUESTIONS = ("input", "inputs", "question", "query", "prompt", "userinput", "usermessage", "message", "messages")
_REFERENCES = (
    *("expected", "expectedoutput", "expectedanswer", "expectedresponse", "reference", "referenceanswer"),
    *("referenceoutput", "referenceoutputs", "outputs", "groundtruth", "ideal", "target", "correctanswer"),
)
_ANSWERS = ("answer", "output", "response")  # the reference, where no column says that it is one
_EXPECTATIONS = {heading(each.name): each.name for each in fields(Expected) if each.name != "answer"}
_EXPECTATIONS |= {"expectedtools": "tools", "behavior": "behaviour", "expectedbehaviour": "behaviour"}
_EXPECTATIONS |= {"expectedbehavior": "behaviour"}
_TELLTALE = ("contains", "excludes", "forbidden_tools", "behaviour", "max_steps", "max_calls")  # even if misspelt
_OWN = ("id", "tags", "metadata", "history", "turns", "source", "recorded")
_PART = re.compile(r"(input|output)s?[._](.+)", re.IGNORECASE)  # as LangSmith names a CSV's columns
_ROLES = {"human": "user", "ai": "assistant"}
_SHOWN = 10


@dataclass
class Imported:
    cases: list[Case] = field(default_factory=list)
    archived: int = 0
    as_metadata: dict[str, None] = field(default_factory=dict)  # the columns that have no other use


@dataclass(frozen=True)
class Columns:
    """Those that the user has named."""

    input: str | None = None
    answer: str | None = None


def read(data: bytes, chosen: Columns) -> Imported:
    """Every case; or an error that names the bad rows."""
    if len(data) > MAX_BYTES:
        raise UserError(f"it has more than {MAX_BYTES:,} bytes")
    rows, is_json = _rows(data, chosen)
    imported, problems, lines, twins = Imported(), [], dict[str, int](), Counter[str]()
    columns = None if is_json else _columns([*dict.fromkeys(name for row in rows for name in row.values)], chosen)
    for row in rows:
        try:
            if row.problem:
                raise UserError(row.problem)
            values = dict(row.values) if is_json else {name: _cell(text) for name, text in row.values.items()}
            if isinstance(values.get("item"), dict):  # OpenAI's evals API
                values = values.pop("item") | values
            if values.get("status") == "ARCHIVED":
                imported.archived += 1
                continue
            case, has_id = _case(values, columns or _columns([*values], chosen), imported)
            if not has_id:  # a question may be asked twice, or two may differ only in what is redacted
                twins[case.id] += 1
                case = replace(case, id=f"{case.id}-{twins[case.id]}") if twins[case.id] > 1 else case
            if lines.setdefault(case.id, row.line) != row.line:
                raise UserError(f"line {lines[case.id]} has the same id, {case.id}")
            imported.cases.append(case)
        except UserError as error:
            problems.append(f"line {row.line}: {error}")
    if problems:
        more = [f"and {len(problems) - _SHOWN:,} more"] * (len(problems) > _SHOWN)
        raise UserError("; ".join(problems[:_SHOWN] + more))
    if not imported.cases:
        raise UserError("it has no cases")
    return imported


def _rows(data: bytes, chosen: Columns) -> tuple[list[SheetRow], bool]:
    """With every column under its own heading. A first reading finds the header, and so what the others are called."""
    questions = [*_QUESTIONS, *(start + name for start in ("input", "inputs") for name in (*_QUESTIONS, "text"))]
    questions += [heading(chosen.input)] if chosen.input else []
    answers = [start + name for start in ("", "output", "outputs") for name in (*_REFERENCES, *_ANSWERS)]
    known = {name: name for name in (*questions, *answers, *_EXPECTATIONS, *_OWN, heading(chosen.answer or "id"))}
    first = Sheet(known, questions)
    try:
        for _ in first.rows(data):
            pass
    except UserError as error:
        if not str(error).startswith("no line is a header"):
            raise
        raise UserError(
            "no line is a header with a column for the input, such as `question`, and one such as `expected_answer`; "
            "name yours with --input and --answer"
        ) from None
    spellings = {heading(name): name for name in first.ignored}
    parts = {start + name: f"{start}_{name}" for start in ("input", "inputs") for name in (*_QUESTIONS, "text")}
    parts |= {start + name: f"{start}_{name}" for start in ("output", "outputs") for name in (*_REFERENCES, *_ANSWERS)}
    sheet = Sheet(known | parts | spellings, [parts.get(name, name) for name in questions])
    return list(sheet.rows(data)), sheet.is_json


def _cell(text: str) -> Any:
    """Exports write data as JSON in a cell."""
    if text[0] in "[{":
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return text


def _columns(names: list[str], chosen: Columns) -> tuple[list[str], list[str]]:
    """Those of the input, and of the reference."""

    def pick(option: str, named: str | None, part: str, *ranks: tuple[str, ...]) -> list[str]:
        if named:
            if not (found := [name for name in names if heading(name) == heading(named)]):
                raise UserError(f"it has no column {named!r} with a value")
            return found
        for rank in ranks:
            if len(found := [name for name in names if heading(name) in rank]) > 1:
                raise UserError(
                    f"the columns {' and '.join(found)} could each be the {option}; name one with --{option}"
                )
            if found:
                return found
        return [name for name in names if (split := _PART.fullmatch(name)) and split[1].lower() == part]

    return pick("input", chosen.input, "input", _QUESTIONS), pick(
        "answer", chosen.answer, "output", _REFERENCES, _ANSWERS
    )


def _take(values: Json, names: list[str]) -> Any:
    found = {name: values.pop(name) for name in names if name in values}
    if all(splits := [_PART.fullmatch(name) for name in found]):
        return {split[2]: value for split, value in zip(splits, found.values(), strict=True) if split} or None
    return next(iter(found.values()))


def _case(values: Json, columns: tuple[list[str], list[str]], imported: Imported) -> tuple[Case, bool]:
    given = _take(values, columns[0])
    if all(each in (None, "", []) for each in (given.values() if isinstance(given, dict) else [given])):
        raise UserError("it has no input")
    expected, beside = _expected(_take(values, columns[1]), columns[1] == ["expected"])
    own = {name: values.pop(name) for name in _OWN if name in values}
    for name in [name for name in values if heading(name) in _EXPECTATIONS]:
        key = _EXPECTATIONS[heading(name)]
        expected[key] = _expectation(key, values.pop(name))
    if isinstance(own.get("tags"), str):
        own["tags"] = [tag.strip() for tag in re.split("[,;\n]", own["tags"]) if tag.strip()]
    values |= {f"reference.{name}": value for name, value in beside.items()}
    imported.as_metadata |= dict.fromkeys(values)
    metadata = own.get("metadata", {})
    own["metadata"] = values | (metadata if isinstance(metadata, dict) else {"metadata": metadata})
    if "source" in own and not isinstance(own["source"], dict):  # a column of the user's own
        own["metadata"]["source"] = own.pop("source")
    parts = own | {"input": given} if "source" in own else _asked(given, own)
    key = parts.pop("id", "")
    if isinstance(key, str | int):  # sealed, since plain redaction would give two addresses the same id
        key = sealed_text(str(key))
    parts = redacted(parts) | {"id": key, "expected": Expected.parse(expected).sealed().as_json()}
    return Case.of(parts), key != ""


def _asked(given: Any, own: Json) -> Json:
    """A lone question is its text, and a list of messages is a question with its history."""
    if isinstance(given, dict) and len(given) == 1:
        ((key, value),) = given.items()
        if heading(key) in (*_QUESTIONS, "text") and isinstance(value, str):
            return own | {"input": value, "source": {"input_key": key}}
        given = value if key == "messages" else given
    if not (isinstance(given, list) and given and all(isinstance(it, dict) and "content" in it for it in given)):
        return own | {"input": given}
    roles = [_ROLES.get(role := str(it.get("role") or it.get("type")), role) for it in given]
    if roles[-1] != "user":
        raise UserError("its messages do not end with one from the user")
    messages = [message | {"role": role} for message, role in zip(given, roles, strict=True)]
    history = [{k: v for k, v in it.items() if k != "type"} for it in messages[:-1] if it["role"] != "system"]
    # The agent under test has a system prompt of its own.
    if system := [as_text(it["content"]) for it in messages if it["role"] == "system"]:
        own["metadata"]["system"] = "\n".join(system)
    return {"history": history} | own | {"input": messages[-1]["content"]}


def _expected(value: Any, has_own_name: bool) -> tuple[Json, Json]:
    """Spanloom's own expectations, or another tool's reference; and what stood beside that, and is not checked."""
    if isinstance(value, dict):
        plain = {"documents", "answer", "in_order"} if has_own_name else {"documents"}
        if (
            "tools" in value
            or value.keys() <= plain
            or any(get_close_matches(key, _TELLTALE, 1, 0.85) for key in value)
        ):
            return dict(value), {}
        texts = [key for key in value if heading(key) in (*_ANSWERS, *_REFERENCES, "content", "text")]
        if len(texts) == 1:
            return {"answer": value[texts[0]]}, {key: each for key, each in value.items() if key not in texts}
    if isinstance(value, list) and value and all(isinstance(each, str) for each in value):  # OpenAI evals' `ideal`
        return {"answer": value[0] if len(value) == 1 else {"any_of": value}}, {}
    return {"answer": value}, {}


def _expectation(key: str, value: Any) -> Any:
    if not isinstance(value, str) or key == "behaviour":
        return value
    if key == "max_steps":
        with suppress(ValueError):
            return float(re.sub(r",(?=0{1,2}$)", ".", value))
        return value
    if key == "in_order":
        return {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}.get(value.lower(), value)
    return value.splitlines()
