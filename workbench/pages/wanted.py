"""The filter that the pages share, as it travels in the address."""

from dataclasses import dataclass, fields
from typing import Any

from spanloom.core.errors import UserError
from spanloom.workbench.access.routes import WebRequest
from spanloom.workbench.analysis.kinds import FAILED
from spanloom.workbench.analysis.metrics import METRICS
from spanloom.workbench.store.search import Filter

# What the overview counts, so that a number there leads to exactly those tasks.
ONLY = {
    "failed": FAILED,
    "findings": "tasks.findings > 0",
    "tool_failures": METRICS["tool_failures"].sql,
    "security": METRICS["security"].sql,
}


@dataclass(frozen=True)
class PageFilter(Filter):
    only: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.only and self.only not in ONLY:
            raise UserError(f"only={self.only!r} is not known; choose from {', '.join(ONLY)}")

    def where(self) -> tuple[str, list[Any]]:
        where, values = super().where()
        return f"{where} AND {ONLY[self.only]}" if self.only else where, values


def carried(call: WebRequest) -> dict[str, str]:
    """The filter as it was typed, for links to other pages."""
    return {field.name: text for field in fields(PageFilter) if (text := call.query.get(field.name, "").strip())}


def page_number(call: WebRequest) -> int:
    text = call.query.get("page") or "1"
    if not (text.isdecimal() and len(text) < 10 and int(text)):
        raise UserError(f"{text!r} is not a page number")
    return int(text)
