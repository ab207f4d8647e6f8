"""The one description of which tasks are wanted, for commands and pages alike."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from spanloom.core.errors import UserError
from spanloom.semconv.types import FAILURE_MODES, PREFIX_BREAKS, STATUSES
from spanloom.workbench.store.connection import storable
from spanloom.workbench.store.measures import NONE, ONLY, RESULTS
from spanloom.workbench.store.times import format_time, parse_range

SORTS = ("time", "cost", "tokens", "duration", "score", "trajectory")
_MAX_TEXT = 1000
CHOICES = {
    "status": STATUSES,
    "failure_mode": (*FAILURE_MODES, NONE),
    "result": tuple(RESULTS),
    "prefix_break": PREFIX_BREAKS,
}
_WORDS = (*CHOICES, "finding", "only")  # our own, in any letter case
_SYNONYMS = {
    "status": {"completed": "success", "failure": "failed", "fail": "failed", "canceled": "cancelled"},
    "result": {"succeeded": "success", "pass": "success", "failed": "failure", "fail": "failure", "none": NONE},
}


def _by(meaning: str) -> Any:
    return field(default=None, metadata={"help": meaning})


@dataclass(frozen=True)
class Filter:
    trace: str | None = _by("a trace id, or its first digits")
    workflow: str | None = _by("a workflow id")
    session: str | None = _by("a session id")
    user: str | None = _by("a user id, as the application knows it or as it is stored")
    tenant: str | None = _by("a tenant")
    version: str | None = _by("a prompt, agent, model or tool version; beside --model or --tool, that one's")
    prompt_version: str | None = _by("a prompt version")
    agent_version: str | None = _by("an agent version")
    model: str | None = _by("a model that was called")
    tool: str | None = _by("a tool that was called")
    service: str | None = _by("a service name")
    status: str | None = _by(", ".join(STATUSES) + "; a task that was judged a failure is `failed`")
    result: str | None = _by("of the task's conversation: " + ", ".join(RESULTS))
    failure_mode: str | None = _by(", ".join(FAILURE_MODES))
    finding: str | None = _by("a kind of finding, as `spanloom diagnose` names it")
    subject: str | None = _by("the tool, model or source that a finding is about")
    error: str | None = _by("the fingerprint of a group of errors, as `spanloom errors` gives it")
    prefix_break: str | None = _by("what kept a cache from serving a call: " + ", ".join(PREFIX_BREAKS))
    text: str | None = _by("words, in any order, in names, ids, errors or content")
    since: int | None = _by("started at or after this: 24h, yesterday, 2027-01-31 or 2027-01-31T09:30+08:00 (UTC)")
    until: int | None = _by("started before this")
    only: str | None = _by("one or more of " + ",".join(ONLY))

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) and value not in choices:
                raise UserError(f"{value!r} is not a {name.replace('_', ' ')}; choose from {', '.join(choices)}")
        if not ONLY.keys() >= set(self.all_only):
            raise UserError(f"only={self.only!r} is not known; choose from {', '.join(ONLY)}")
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
        for name in given.keys() & set(_WORDS):
            word = re.sub("[ -]+", "_", re.sub(" *, *", ",", given[name].lower()))
            given[name] = _SYNONYMS.get(name, {}).get(word, word)
        given["since"], given["until"] = parse_range(given.get("since"), given.get("until"))
        return cls(**given)

    @property
    def query(self) -> dict[str, str]:
        """What `parse` makes this filter from."""
        given = {each.name: value for each in fields(self) if (value := getattr(self, each.name)) is not None}
        return given | {name: format_time(given[name], exact=True) for name in ("since", "until") if name in given}

    @property
    def all_only(self) -> list[str]:
        return self.only.split(",") if self.only else []

    def narrowed(self, only: str) -> Self:
        return replace(self, only=",".join(dict.fromkeys([*self.all_only, only])))

    @property
    def period(self) -> tuple[int, int]:
        return self.since or 0, 2**63 - 1 if self.until is None else self.until

    @property
    def is_only_a_period(self) -> bool:
        return not any(getattr(self, each.name) for each in fields(self) if each.name not in ("since", "until"))


def alias(raw: str) -> str:
    """What is stored in place of an id that is personal data."""
    from spanloom.policy import pseudonym

    return pseudonym(raw)
