"""What a decoder gives: the spans that passed the checks, and why the others did not."""

import reprlib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from decimal import Decimal
from typing import TypeVar

from spanloom.core.frozen import dumps
from spanloom.semconv.record import SpanRecord
from spanloom.workbench.intake.limits import check_counts

T = TypeVar("T")
MAX_DEPTH = 24
_MAX_SHARED_KIB = {"resource": 256, "scope": 4, "schemaUrl": 1}
_YEAR_2000_NS, _YEAR_2262_NS = 946_684_800 * 10**9, 2**63
_UNITS = {"seconds": 10**9, "milliseconds": 10**6, "microseconds": 10**3, "nanoseconds": 1}
REMOTE_FLAG = 0x200


def quoted(value: object) -> str:
    """A sender's value for a message: short, and with no control character."""
    shortener = reprlib.Repr()
    shortener.maxstring, shortener.maxlevel = 70, 1
    return shortener.repr(value)


class BadField(Exception):
    """Costs the span that has it. `cause` is one of few texts, so that it can be counted; `found` is an instance."""

    def __init__(self, name: str, problem: str, found: str = "") -> None:
        self.name, self.problem, self.found = name, problem, found

    @property
    def cause(self) -> str:
        return f"whose {self.name} {self.problem}"


def place_of(trace_id: object, span_id: object) -> str:
    """Not by its name, which may be private: a sender logs what it is told."""
    return f"span {quoted(span_id)} of trace {quoted(trace_id)}"


def too_deep() -> BadField:
    return BadField("attribute", f"is nested deeper than {MAX_DEPTH}")


def shared(name: str, value: T) -> T:
    """A resource or a scope. It is sent once, and costs its size again for each span."""
    if len(dumps(value)) > _MAX_SHARED_KIB[name] * 1024:
        raise BadField(name, f"is larger than {_MAX_SHARED_KIB[name]} KiB")
    return value


def nanoseconds(name: str, time: int | Decimal, unit: str = "nanoseconds") -> int:
    """A time since 1970 that should be in `unit`. No tracer ran before 2000, so another unit shows in its size."""
    if _YEAR_2000_NS <= (time_ns := time * _UNITS[unit]) < _YEAR_2262_NS:
        return int(time_ns)
    if not time:
        raise BadField(name, "is missing")
    for other, scale in _UNITS.items():
        if _YEAR_2000_NS <= time * scale < _YEAR_2262_NS:
            raise BadField(name, f"is in {other}, and must be in {unit} since 1970", str(time))
    raise BadField(name, f"is no time between the years 2000 and 2262, in {unit} since 1970", quoted(str(time)))


class Refusals:
    """Refused spans by cause, with the first of each."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._first: dict[str, str] = {}

    def note(self, error: BadField, place: str, spans: int = 1) -> None:
        if spans:
            self.counts[error.cause] += spans
            self._first.setdefault(error.cause, f"{place}: {error.found}" if error.found else place)

    def locate(self, document: str) -> None:
        self._first = {cause: f"{document}, {place}" for cause, place in self._first.items()}

    def add(self, other: "Refusals") -> None:
        self.counts += other.counts
        self._first = other._first | self._first

    def message(self, by_store: Mapping[str, int]) -> str:
        causes = [f"{n} {cause} ({'first: ' * (n > 1)}{self._first[cause]})" for cause, n in self.counts.items()]
        return "spans refused: " + "; ".join([*causes, *(f"{n} {cause}" for cause, n in by_store.items())])


@dataclass
class Decoded:
    records: list[SpanRecord] = field(default_factory=list)
    refused: Refusals = field(default_factory=Refusals)
    limited: bool = False
    """A request is held to the limits of one. A file is not."""
    parts: int = 0

    def reserve(self, parts: int) -> None:
        """Count resources, scopes, spans, events or links, before they are made."""
        self.parts += parts
        if self.limited:
            check_counts(self.parts)

    @contextmanager
    def under(self, name: str, spans: int) -> Iterator[None]:
        """A bad resource or scope costs the spans under it, and no others."""
        try:
            yield
        except BadField as error:
            self.refused.note(error, f"in their {name}", spans)

    def take(self, record: SpanRecord) -> None:
        """Keep a record whose `flags` are still OTLP's."""
        if not (record.trace_id and record.span_id):
            raise BadField("spanId" if record.trace_id else "traceId", "is missing or all zeros")
        record.remote_parent = bool(record.flags & REMOTE_FLAG)
        record.flags = record.flags & 0xFF | 1  # it was exported, whether or not the sender set the bit
        self.records.append(record)
