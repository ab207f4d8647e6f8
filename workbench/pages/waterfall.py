"""Lays a task's spans out in rows on one time axis."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from spanloom.semconv import attributes as A
from spanloom.workbench.pages.render import lasting
from spanloom.workbench.store.model import StoredSpan, is_ours
from spanloom.workbench.store.times import counted

ROWS = 200
_DEEPEST = 12  # further levels are not indented further, so that names stay readable
_COUNTS = {A.RESULT_ITEMS: "item", A.RESULT_SIZE: "byte"}
_LABELS = (A.APPROVAL_DECISION, A.SECURITY_RULE, A.EVALUATION_LABEL)


@dataclass(frozen=True)
class WaterfallRow:
    span: StoredSpan
    indent: int
    left: float | None  # percent; None for an evaluation that came after the task
    width: float
    note: str


@dataclass(frozen=True)
class Waterfall:
    rows: list[WaterfallRow]
    ticks: list[float]  # the start, middle and end of the axis, in seconds into the task
    page: int
    pages: int
    total: int


def waterfall(
    spans: list[StoredSpan], page: int | None, chosen: StoredSpan | None, only: Collection[StoredSpan] | None
) -> Waterfall:
    """One page of rows: by default the one with the chosen span. `only` keeps those spans and their ancestors."""
    kept = _with_ancestors(only) if only is not None else None
    listed = [span for span in spans if row_of(span) is span and (kept is None or span in kept)]
    pages = max(1, -(-len(listed) // ROWS))
    page = min(page or (listed.index(chosen) // ROWS + 1 if chosen and chosen in listed else 1), pages)
    shown = listed[(page - 1) * ROWS : page * ROWS]
    zero, _ = _extent(spans)
    # On the axis of a whole long task, a page's spans would be dots; so it covers the page's own calls.
    calls = [span for span in shown if span.type != "agent_step" and span.parent and not span.evaluates]
    start, end = _extent(calls if pages > 1 and calls else spans)
    rows = [_row(span, spans[0].depth, start, end) for span in shown]
    ticks = [(time_ns - zero) / 1e9 for time_ns in (start, (start + end) // 2, end)]
    return Waterfall(rows, ticks, page, pages, len(listed))


def _extent(spans: list[StoredSpan]) -> tuple[int, int]:
    timed = [span for span in spans if not span.evaluates] or spans
    return min(span.start_ns for span in timed), max(span.end_ns for span in timed)


def _row(span: StoredSpan, top_depth: int, start: int, end: int) -> WaterfallRow:
    scale = 100 / max(end - start, 1)
    left, right = (round((min(max(edge, start), end) - start) * scale, 2) for edge in (span.start_ns, span.end_ns))
    later = span.evaluates and span.start_ns > end
    indent = min(span.depth - top_depth, _DEEPEST)
    return WaterfallRow(span, indent, None if later else left, round(right - left, 2), " · ".join(_notes(span)))


def row_of(span: StoredSpan) -> StoredSpan:
    """A tool's result that only adds a size to its call shares that one's row."""
    parent = span.parent
    is_bare = not (span.children or span.record.events) and A.CONTENT.isdisjoint(span.attributes)
    shares = span.type == "tool_result" and is_ours(span.record) and is_bare
    return parent if shares and parent and parent.type == "tool_call" and parent.status == span.status else span


def subtree(spans: list[StoredSpan], top: StoredSpan) -> list[StoredSpan]:
    first = spans.index(top)
    after = next((at for at in range(first + 1, len(spans)) if spans[at].depth <= top.depth), len(spans))
    return spans[first:after]


def _with_ancestors(spans: Collection[StoredSpan]) -> set[StoredSpan]:
    kept: set[StoredSpan] = set()
    for each in spans:
        span: StoredSpan | None = each
        while span and span not in kept:
            kept.add(span)
            span = span.parent
    return kept


def _notes(span: StoredSpan) -> Iterator[str]:
    if span.status == "failed":
        yield from filter(None, map(span.text, (A.ERROR_TYPE, A.HTTP_STATUS)))
    if span.type == "llm_call" and span.counts:
        for key, side in ((A.INPUT_TOKENS, "in"), (A.OUTPUT_TOKENS, "out")):
            if (tokens := span.number(key)) is not None:
                yield f"{tokens:,} {side}"
    for part in (span, *(child for child in span.children if row_of(child) is span)):
        yield from (counted(part.number(key), unit) for key, unit in _COUNTS.items() if part.number(key) is not None)
    if retries := span.number(A.RETRIES):
        yield f"retry {retries}"
    yield from filter(None, map(span.text, _LABELS))
    if (wait := span.number(A.APPROVAL_WAIT)) is not None:
        yield f"after {lasting(wait)}"
    if span.type == "stage_transition":
        yield " → ".join(filter(None, map(span.text, (A.STAGE_FROM, A.STAGE_TO))))
