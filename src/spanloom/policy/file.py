"""Reads and checks a policy file. Every error names its line."""

import re
import tomllib
from bisect import bisect_left
from collections.abc import Callable, Collection
from datetime import datetime
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from spanloom.core.errors import UserError
from spanloom.policy.model import CAPTURE_KINDS, Capture, Policy, Redaction, Tool, tool_key
from spanloom.policy.rules import BUILT_IN_RULES, check_rule_name, compile_pattern

MAX_BYTES = 2**20
Where = tuple[str | int, ...]
Check = Callable[[Any, Where], Any]
_STATEMENT = re.compile(r"""\s*(?:\[|[\w"'. -]+=)""")


class _Invalid(Exception):
    def __init__(self, where: Where, problem: str) -> None:
        self.where, self.problem = where, problem


def load(path: Path) -> Policy:
    return parse(read_text(path), path)


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"policy {path} is larger than 1 MiB")
        return path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise UserError(f"policy {path} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f"policy {path}, line {line}: the text is not UTF-8; save the file as UTF-8") from None


def parse(text: str, path: Path) -> Policy:
    try:
        sections = _SECTIONS(tomllib.loads(text), ())
    except tomllib.TOMLDecodeError as error:
        problem, _, place = str(error).rpartition(" (at ")
        line = found[1] if (found := re.match(r"line (\d+)", place)) else text.rstrip().count("\n") + 1
        raise UserError(f"policy {path}, line {line}: not valid TOML: {problem}") from None
    except RecursionError:
        raise UserError(f"policy {path} is nested too deeply") from None
    except _Invalid as error:
        name = ".".join(key for key in error.where if isinstance(key, str))
        raise UserError(f"policy {path}, line {_line_of(text, error.where)}: {name} {error.problem}") from None
    workflows = sections.get("workflows", {})
    return Policy(
        capture=sections.get("capture", ()),
        high_risk_workflows=frozenset(name for name in workflows if workflows[name].get("risk") == "high"),
        tools=sections.get("tools", {}),
        redaction=Redaction(**sections.get("redaction", {})),
    )


def _line_of(text: str, where: Where) -> int:
    """The parser keeps no positions, so this finds the shortest beginning of the file that defines the key."""
    lines = text.split("\n")
    starts = [number for number, line in enumerate(lines) if _STATEMENT.match(line)]
    ends = [*starts[1:], len(lines)]

    def defines(statement: int) -> bool:
        for end in ends[statement : statement + 20]:
            try:
                value: Any = tomllib.loads("\n".join(lines[:end]) + "\n")
                for key in where:
                    value = value[key]
                return True
            except tomllib.TOMLDecodeError:
                continue  # cut inside a value of several lines
            except LookupError:
                return False
        return False

    return starts[bisect_left(range(len(starts) - 1), True, key=defines)] + 1 if starts else 1


def _of_type(kind: type, what: str) -> Check:
    def check(value: Any, where: Where) -> Any:
        if type(value) is not kind:
            raise _Invalid(where, f"must be {what}")
        return value

    return check


_switch = _of_type(bool, "true or false, without quotes")
_string = _of_type(str, "text in quotes")
_any_table = _of_type(dict, "a table")


def _text(value: Any, where: Where) -> str:
    text: str = str(value) if type(value) is int else _string(value, where)
    if not text.strip():
        raise _Invalid(where, "must not be empty")
    return text.strip()


def _choices(word: str, known: Collection[str]) -> str:
    close = get_close_matches(word.lower(), known, 1)
    return f"did you mean {close[0]}?" if close else f"choose from {', '.join(known)}"


def _one_of(*known: str) -> Check:
    def check(value: Any, where: Where) -> str:
        if (word := _text(value, where).lower()) not in known:
            raise _Invalid(where, f"cannot be {word!r} ({_choices(word, known)})")
        return word

    return check


def _checked_by(function: Callable[[str], object]) -> Check:
    def check(value: Any, where: Where) -> Any:
        try:
            function(_string(value, where))
        except UserError as error:
            raise _Invalid(where, f"is wrong: {error}") from None
        return value

    return check


def _list(item: Check, what: str = 'a list, such as ["a", "b"]') -> Check:
    whole = _of_type(list, what)
    return lambda value, where: tuple(item(each, (*where, index)) for index, each in enumerate(whole(value, where)))


def _named(item: Check) -> Check:
    return lambda value, where: {name: item(each, (*where, name)) for name, each in _any_table(value, where).items()}


def _table(**fields: Check) -> Check:
    def field(value: Any, where: Where) -> Any:
        if (name := str(where[-1])) not in fields:
            raise _Invalid(where, f"is not a known key ({_choices(name, fields)})")
        return fields[name](value, where)

    return _named(field)


def normal_id(kind: str, text: str) -> str:
    """An id as the policy compares it. Some backends show a trace id in capitals, or as a UUID."""
    if kind != "trace":
        return text
    if not re.fullmatch("[0-9a-f]{32}", digits := text.lower().removeprefix("0x").replace("-", "")):
        raise UserError("a trace id has 32 hexadecimal digits")
    return digits


def _moment(value: Any, where: Where) -> float:
    try:
        moment = datetime.fromisoformat(value) if isinstance(value, str) else value
        if isinstance(moment, datetime) and moment.tzinfo:
            return moment.timestamp()
    except ValueError:
        pass
    raise _Invalid(where, "must be a date and time with its zone, such as 2030-01-31T18:00:00Z")


_trace_id = _checked_by(lambda text: normal_id("trace", text.strip()))
_capture_fields = _table(**{**dict.fromkeys(CAPTURE_KINDS, _text), "trace": _trace_id}, expires=_moment)


def _capture(value: Any, where: Where) -> Capture:
    fields = _capture_fields(value, where)
    if "expires" not in fields or len(fields) != 2:
        raise _Invalid(where, f"needs expires and exactly one of {', '.join(CAPTURE_KINDS)}")
    expires = fields.pop("expires")
    [(kind, text)] = fields.items()
    return Capture(kind, normal_id(kind, text.strip()), expires)


def _function_name(text: str) -> None:
    if not re.fullmatch(r"[\w.]+:[\w.]+", text):
        raise UserError('write it as "module:function"')


_pattern = _checked_by(compile_pattern)
_risk = _one_of("low", "medium", "high")


def _rules(value: Any, where: Where) -> tuple[tuple[str, str], ...]:
    for name in _any_table(value, where):
        _checked_by(check_rule_name)(name, (*where, name))
    return tuple(_named(_pattern)(value, where).items())


_tool_fields = _table(risk=_risk, side_effect=_switch, version=_text, keep_result=_switch)


def _tools(value: Any, where: Where) -> dict[str, Tool]:
    tools: dict[str, Tool] = {}
    spellings: dict[str, str] = {}
    for name, fields in _named(_tool_fields)(value, where).items():
        key, tool = tool_key(name), Tool(**fields)
        first = spellings.setdefault(key, name)
        if tools.setdefault(key, tool) != tool:
            raise _Invalid((*where, name), f"clashes with tools.{first}, as letter case does not matter; keep one")
    return tools


_SECTIONS = _table(
    capture=_list(_capture, "written as [[capture]], with two brackets"),
    workflows=_named(_table(risk=_risk)),
    tools=_tools,
    redaction=_table(
        rules=_rules,
        allow=_list(_text),
        allow_patterns=_list(_pattern),
        sensitive_keys=_list(_text),
        disable=_list(_one_of(*BUILT_IN_RULES)),
        hash_markers=_switch,
        presidio=_switch,
        presidio_model=_text,
        callable=_checked_by(_function_name),
    ),
)
