"""The filter that the pages share, as it travels in the address."""

from collections.abc import Mapping
from dataclasses import fields

from spanloom.core.errors import UserError
from spanloom.workbench.access.routes import WebRequest
from spanloom.workbench.store.search import Filter
from spanloom.workbench.store.times import format_time


def carried(call: WebRequest) -> dict[str, str]:
    """The filter as it was typed, for links to other pages."""
    return {field.name: text for field in fields(Filter) if (text := call.query.get(field.name, "").strip())}


def narrowed(query: Mapping[str, str], only: str) -> dict[str, str]:
    """With one more condition, and still those that it had."""
    return {**query, "only": ",".join(dict.fromkeys(filter(None, (*query.get("only", "").split(","), only))))}


def within(query: Mapping[str, str], wanted: Filter, since: int, until: int) -> dict[str, str]:
    """Narrowed to a stretch of time, which may reach beyond the filter's own."""
    since = max(since, wanted.period[0])
    until = max(since, min(until, wanted.period[1]))
    return {**query, "since": format_time(since, exact=True), "until": format_time(until, exact=True)}


def page_number(call: WebRequest) -> int:
    text = call.query.get("page") or "1"
    if not (text.isdecimal() and len(text) < 10 and int(text)):
        raise UserError(f"{text!r} is not a page number")
    return int(text)
