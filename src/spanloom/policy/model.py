"""What a policy says, as frozen values."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from spanloom.core.keys import keyed_hash
from spanloom.semconv import attributes as A

ID_ATTRIBUTES = {"session": A.SESSION_ID, "user": A.USER_ID, "tenant": A.TENANT_ID, "workflow": A.WORKFLOW_ID}
CAPTURE_KINDS = ("trace", *ID_ATTRIBUTES)
is_pseudonym = re.compile(r"anon-[0-9a-f]{16}").fullmatch


def pseudonym(identity: str) -> str:
    """What an APM shows in place of an id that is personal data."""
    return f"anon-{keyed_hash(identity)}"


def tool_key(name: str) -> str:
    """A tool's name as the policy compares it."""
    return name.strip().casefold()


class Capture(NamedTuple):
    kind: str  # one of CAPTURE_KINDS
    id: str
    expires: float  # seconds since the epoch


class Tool(NamedTuple):
    """None means that the policy does not say."""

    risk: str | None = None
    side_effect: bool | None = None
    version: str | None = None
    keep_result: bool = False


@dataclass(frozen=True)
class Redaction:
    rules: tuple[tuple[str, str], ...] = ()  # name and RE2 pattern
    allow: tuple[str, ...] = ()
    allow_patterns: tuple[str, ...] = ()
    sensitive_keys: tuple[str, ...] = ()
    disable: tuple[str, ...] = ()
    hash_markers: bool = False
    presidio: bool = False
    presidio_model: str = "en_core_web_lg"
    callable: str = ""  # "module:function"


_UNDECLARED = Tool()


@dataclass(frozen=True)
class Policy:
    capture: tuple[Capture, ...] = ()
    high_risk_workflows: frozenset[str] = frozenset()
    tools: Mapping[str, Tool] = field(default_factory=dict)  # by `tool_key`
    redaction: Redaction = Redaction()
    forbids_content: bool = False
    """True while no good version of the file has been read."""
    problem: str = ""
    """Why the file's present version is not in use."""

    @property
    def may_capture(self) -> bool:
        return bool(self.high_risk_workflows) or self._last_expiry > time.time()

    def captures(self, trace_id: int, ids: Mapping[str, str]) -> bool:
        """Whether content is kept for this trace, given its raw ids by attribute name."""
        if not self.may_capture:
            return False
        if self.is_high_risk_workflow(ids.get(A.WORKFLOW_ID)):
            return True
        names = [("trace", f"{trace_id:032x}")]
        names += [(kind, str(ids[key])) for kind, key in ID_ATTRIBUTES.items() if key in ids]
        if self._has_pseudonyms:
            names += [(kind, pseudonym(value)) for kind, value in names[1:]]
        now = time.time()
        return any(self._expiries.get(name, 0) > now for name in names)

    def is_high_risk_workflow(self, workflow_id: object) -> bool:
        return isinstance(workflow_id, str) and workflow_id in self.high_risk_workflows

    def tool(self, name: object) -> Tool:
        return self.tools.get(tool_key(name), _UNDECLARED) if self.tools and isinstance(name, str) else _UNDECLARED

    @cached_property
    def _expiries(self) -> dict[tuple[str, str], float]:
        return {(entry.kind, entry.id): entry.expires for entry in sorted(self.capture)}

    @cached_property
    def _last_expiry(self) -> float:
        return max(self._expiries.values(), default=0)

    @cached_property
    def _has_pseudonyms(self) -> bool:
        return any(is_pseudonym(entry.id) for entry in self.capture)
