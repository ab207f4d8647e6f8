"""Lays a task's spans out in rows on one time axis."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from spanloom.semconv import attributes as A
from spanloom.workbench.pages.render import lasting
from spanloom.workbench.store.model import Span, is_ours
from spanloom.workbench.store.times import counted

ROWS = 300
_DEEPEST = 12  # further levels are not indented further, so that names stay readable
_COUNTS = {A.RESULT_ITEMS: "item", A.RESULT_SIZE: "byte"}
_LABELS = (A.APPROVAL_DECISION, A.SECURITY_RULE, A.EVALUATION_LABEL)


@dataclass(frozen=True)
class Row:
    span: Span
    indent: int
    left: float | None  # percent; None for an evaluation that came after the task
    width: float
    note: str


@dataclass(frozen=True)
class Waterfall:
    rows: list[Row]
    seconds: float
    page: int
    pages: int
    total: int


def waterfall(spans: list[Span], page: int | None, chosen: Span | None, only: Collection[Span] | None) -> Waterfall:
    """One page of rows: by default the one with the chosen span. `only` keeps those spans and their ancestors."""
    timed = [span for span in spans if not span.evaluates] or spans
    start, end = min(span.start_ns for span in timed), max(span.end_ns for span in timed)
    scale = 100 / max(end - start, 1)
    kept = _with_ancestors(only) if only is not None else None
    listed = [span for span in spans if row_of(span) is span and (kept is None or span in kept)]
    pages = max(1, -(-len(listed) // ROWS))
    page = min(page or (listed.index(chosen) // ROWS + 1 if chosen and chosen in listed else 1), pages)
    rows = [
        Row(
            span,
            indent=min(span.depth - spans[0].depth, _DEEPEST),
            left=round((span.start_ns - start) * scale, 2) if start <= span.start_ns <= end else None,
            width=round(max(0, min(span.end_ns, end) - span.start_ns) * scale, 2),
            note=" · ".join(_notes(span)),
        )
        for span in listed[(page - 1) * ROWS : page * ROWS]
    ]
    return Waterfall(rows, (end - start) / 1e9, page, pages, len(listed))


def row_of(span: Span) -> Span:
    """A tool's result only adds a size to its call, so the two share a row."""
    parent = span.parent
    shares = span.type == "tool_result" and is_ours(span.record) and not span.children
    return parent if shares and parent and parent.type == "tool_call" and parent.status == span.status else span


def subtree(spans: list[Span], top: Span) -> list[Span]:
    first = spans.index(top)
    after = next((at for at in range(first + 1, len(spans)) if spans[at].depth <= top.depth), len(spans))
    return spans[first:after]


def _with_ancestors(spans: Collection[Span]) -> set[Span]:
    kept: set[Span] = set()
    for each in spans:
        span: Span | None = each
        while span and span not in kept:
            kept.add(span)
            span = span.parent
    return kept


def _notes(span: Span) -> Iterator[str]:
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
