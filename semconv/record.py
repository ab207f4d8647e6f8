"""A finished span as plain, mutable data: what the gate's stages, the backends and the workbench work on."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Final, Literal, NamedTuple

# Span kinds and status codes are numbered as in OTLP.
INTERNAL: Final = 1
SERVER: Final = 2
CLIENT: Final = 3
UNSET: Final = 0
OK: Final = 1
ERROR: Final = 2

Author = Literal["application", "library", "ai library"]


class ScopeAttributes(dict[str, Any]):
    """Never changed once made, so that a scope can be a key."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self))


class Scope(NamedTuple):
    name: str
    version: str = ""
    schema_url: str = ""
    attributes: ScopeAttributes | None = None


class Event(NamedTuple):
    name: str
    time_ns: int
    attributes: dict[str, Any]
    dropped: int = 0  # attributes


class Link(NamedTuple):
    trace_id: int
    span_id: int
    attributes: dict[str, Any]
    trace_state: str = ""
    flags: int = 0  # W3C trace flags
    remote: bool = False
    dropped: int = 0  # attributes


@dataclass(slots=True)
class SpanRecord:
    trace_id: int
    span_id: int
    parent_id: int  # 0 for a root
    name: str
    start_ns: int
    end_ns: int
    attributes: dict[str, Any]
    resource: Mapping[str, Any]  # shared between records: replace it, never change it
    scope: Scope
    kind: int = INTERNAL
    content: dict[str, Any] = field(default_factory=dict)
    """Private text by attribute name. It is held beside the span, and leaves only if a stage moves it across."""
    events: tuple[Event, ...] = ()
    links: tuple[Link, ...] = ()
    status_code: int = UNSET
    status_message: str = ""
    flags: int = 1  # W3C trace flags; a record whose lowest bit is clear feeds metrics but is not exported
    trace_state: str = ""
    remote_parent: bool = False
    native: bool = False
    """True if Spanloom's driver made the span in this process, so it already follows the contract."""
    dropped: tuple[int, int, int] = (0, 0, 0)  # attributes, events, links
    recorded: bool = True
    """False if the sampler dropped the span. It still feeds our metrics, but no processor of the application's."""
    resource_schema_url: str = ""
    unread: Mapping[str, Any] | None = None
    """Fields of the SDK's span that no stage reads and OTLP lacks. The application's processors get them back."""
    author: Author | None = None
    """Whose code started another instrumentation's span, or added events or links to ours. It is not exported."""
    library_keys: Collection[str] = ()
    """The attributes that an AI library set on a span of ours."""
    in_agent_work: bool = False
    """True on another instrumentation's span if its trace has begun agent work."""
    in_agent_scope: bool = False
    """True on another instrumentation's span if its tracer has also made spans of models, tools or agents."""
    request: Any = None
    """A model call's `PromptView`, until the stage that measures it."""
    inferred_session: str | None = None
    unsent_error: str | None = None
    """The message of an error whose content is not wanted, until the stage that hashes it."""

    @property
    def seconds(self) -> float:
        return (self.end_ns - self.start_ns) / 1e9

    @property
    def is_local_root(self) -> bool:
        return not self.parent_id or self.remote_parent
