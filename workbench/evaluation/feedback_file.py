"""Loads a file of feedback and outcomes. A bad row costs only itself."""

import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import islice
from typing import Any
from unicodedata import normalize

from spanloom.core.errors import UserError
from spanloom.workbench.evaluation import feedback
from spanloom.workbench.sheets import Sheet, SheetRow, heading
from spanloom.workbench.store.connection import StoreError
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.queries import conversations
from spanloom.workbench.store.results import result_of

_ALSO = {"session": "session_id", "conversation": "session_id", "conversationid": "session_id", "trace": "trace_id"}
_ALSO |= {"user": "user_id", "tenant": "tenant_id", "reward": "score", "comments": "comment"}
_FIELDS = {heading(name): name for name in feedback.FIELDS} | _ALSO
_ABSENT = ("na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "—", "\\n")
_TRUTHS = dict.fromkeys(("true", "yes", "wahr", "vrai"), True) | dict.fromkeys(("false", "no", "falsch", "faux"), False)
_NUMBER = re.compile(r"([+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d+)?)\s*(%?)")
_ROUNDED = re.compile(r"\d[.,]\d+E\+\d+", re.IGNORECASE)
_STEP = 200  # rows in a transaction, so that intake gets its turn


@dataclass
class Loaded:
    rows: int = 0
    successes: int = 0
    failures: int = 0
    waiting: list[int] = field(default_factory=list)  # lines whose task or conversation has not arrived
    undecided: Counter[str] = field(default_factory=Counter)  # outcomes and labels that give no result
    refused: list[tuple[int, str]] = field(default_factory=list)  # lines, with the cause
    ignored: list[str] = field(default_factory=list)  # headings


def load(store: Store, data: bytes, owner: str | None = None) -> Loaded:
    sheet, loaded = Sheet(_FIELDS, ("session_id", "trace_id")), Loaded()
    rows = sheet.rows(data)
    while step := list(islice(rows, _STEP)):
        with store.transaction():
            feedback.keep(store, [placed for row in step if (placed := _place(store, row, owner, loaded))])
    loaded.ignored = list(sheet.ignored)
    return loaded


def _place(store: Store, row: SheetRow, owner: str | None, loaded: Loaded) -> feedback.Placed | None:
    try:
        if row.problem:
            raise UserError(row.problem)
        placed = feedback.place(store, _fields(store, row.values), owner)
    except StoreError:
        raise
    except UserError as problem:
        loaded.refused.append((row.line, str(problem)))
        return None
    said = placed.result
    result = result_of(said.score, said.label, said.outcome)
    loaded.rows += 1
    loaded.successes += result == "success"
    loaded.failures += result == "failure"
    loaded.waiting += [] if placed.has_arrived else [row.line]
    loaded.undecided.update([said.label] if said.label and not result else [])
    return placed


def _fields(store: Store, cells: dict[str, Any]) -> dict[str, Any]:
    """As a request would have them."""
    cells = {name: value.strip() if isinstance(value, str) else value for name, value in cells.items()}
    said = {name: value for name, value in cells.items() if name == "comment" or str(value).lower() not in _ABSENT}
    if isinstance(score := said.get("score"), str):
        said["score"] = _score(normalize("NFKC", score).strip())
    if type(outcome := said.get("outcome")) in (bool, int, float):
        said["outcome"] = str(outcome).lower()
    if isinstance(session := said.get("session_id"), str | float):
        said["session_id"] = _session(store, str(session))
    return said


def _score(text: str) -> float:
    if text.lower() in _TRUTHS:
        return _TRUTHS[text.lower()]
    if number := _NUMBER.fullmatch(text.lower()):
        score = float(number[1].replace(",", ".")) / (100 if number[2] else 1)
        if 0 <= score <= 1:
            return score
    raise UserError(f"the score {text[:40]!r} is not true, false, a number from 0 to 1 or a percentage")


def _session(store: Store, text: str) -> str:
    """A spreadsheet takes an id of digits for a number."""
    whole = re.fullmatch(r"(\d+)[.,]0+", text)
    if not (whole or _ROUNDED.fullmatch(text)) or conversations.named(store, text):
        return text
    if not whole:
        raise UserError(f"the session id {text} has been rounded; format its column as text, and fill it again")
    return whole[1]
