"""The one description of which tasks are wanted, for commands and pages alike."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

from spanloom.core.errors import UserError
from spanloom.semconv.types import FAILURE_MODES, STATUSES
from spanloom.workbench.store.database import storable
from spanloom.workbench.store.times import parse_time

SORTS = {
    "time": "start_ns DESC",
    "cost": "cost DESC",
    "tokens": "tokens DESC",
    "duration": "seconds DESC",
    "score": "trajectory_score NULLS LAST",
}
_MAX_TEXT = 1000
_CHOICES = {"status": STATUSES, "failure_mode": FAILURE_MODES}


def _by(meaning: str) -> Any:
    return field(default=None, metadata={"help": meaning})


@dataclass(frozen=True)
class Filter:
    trace: str | None = _by("a trace id, or its first digits")
    workflow: str | None = _by("a workflow id")
    session: str | None = _by("a session id")
    user: str | None = _by("a user id, as the application knows it or as it is stored")
    tenant: str | None = _by("a tenant")
    version: str | None = _by("a prompt, agent, model or tool version")
    prompt_version: str | None = _by("a prompt version")
    agent_version: str | None = _by("an agent version")
    model: str | None = _by("a model that was called")
    tool: str | None = _by("a tool that was called")
    service: str | None = _by("a service name")
    status: str | None = _by(", ".join(STATUSES))
    failure_mode: str | None = _by(", ".join(FAILURE_MODES))
    text: str | None = _by("words in names, ids, errors or content")
    since: int | None = _by("started at or after this: 24h, 7d, 2027-01-31 or 2027-01-31T09:30+08:00 (default UTC)")
    until: int | None = _by("started before this")

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) and value not in choices:
                raise UserError(f"{value!r} is not a {name.replace('_', ' ')}; choose from {', '.join(choices)}")
        if self.trace and not re.fullmatch("[0-9a-fA-F]{1,32}", self.trace):
            raise UserError(f"{self.trace!r} is not a trace id, which has up to 32 hex digits")
        if self.text and len(self.text) > _MAX_TEXT:
            raise UserError(f"a search text can have up to {_MAX_TEXT} characters")
        if self.since is not None and self.until is not None and self.since > self.until:
            raise UserError("`since` is later than `until`")

    @classmethod
    def parse(cls, typed: Mapping[str, Any]) -> Self:
        """From a query string or command line. Empty values and other keys are ignored."""
        texts = {f.name: storable(typed.get(f.name) or "").strip() for f in fields(cls)}
        given: dict[str, Any] = {name: text for name, text in texts.items() if text}
        given |= {name: parse_time(given[name]) for name in ("since", "until") if name in given}
        return cls(**given)

    def where(self) -> tuple[str, list[Any]]:
        """A condition on the view `tasks`, under that name, and its values."""
        terms: list[tuple[Any, ...]] = []
        for name in ("prompt_version", "agent_version", "service", "status", "failure_mode"):
            if value := getattr(self, name):
                terms.append((f"tasks.{name} = ?", value))
        for name in ("workflow", "session", "user", "tenant"):
            if value := getattr(self, name):
                terms.append((f"tasks.{name} IN (?, ?)", value, alias(value)))
        called = "EXISTS (SELECT 1 FROM calls c WHERE c.task = tasks.id AND {})".format
        if self.trace:
            terms.append(("tasks.trace_id BETWEEN ? AND ?", self.trace.lower(), self.trace.lower() + "g"))
        if self.version:
            of_call = called("c.version = ?")
            terms.append((f"(? IN (tasks.prompt_version, tasks.agent_version) OR {of_call})", *[self.version] * 2))
        if self.model:
            terms.append((called("c.kind = 'model' AND ? IN (c.name, c.version)"), self.model))
        if self.tool:
            terms.append((called("c.kind = 'tool' AND c.name = ?"), self.tool))
        if self.since is not None:
            terms.append(("tasks.start_ns >= ?", self.since))
        if self.until is not None:
            terms.append(("tasks.start_ns < ?", self.until))
        if self.text:
            terms.append(_containing(self.text))
        return " AND ".join(term[0] for term in terms) or "1", [value for term in terms for value in term[1:]]


def _containing(text: str) -> tuple[Any, ...]:
    # Content is stored as JSON, and messages are JSON within it, which some senders write in ASCII.
    inner = (text, _escaped(text), json.dumps(text)[1:-1])
    patterns = list(dict.fromkeys("%" + re.sub("[%_!]", r"!\g<0>", _escaped(form)) + "%" for form in inner))
    likes = " OR ".join(["n.content LIKE ? ESCAPE '!'"] * len(patterns))
    snapshots = f"SELECT 1 FROM spans s JOIN snapshots n ON n.span = s.id WHERE s.task = tasks.id AND ({likes})"
    return (f"(instr(tasks.words, ?) OR tasks.has_content AND EXISTS ({snapshots}))", text.casefold(), *patterns)


def _escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def alias(raw: str) -> str:
    """What is stored in place of an id that is personal data."""
    from spanloom.policy import pseudonym

    return pseudonym(raw)
