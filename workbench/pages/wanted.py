"""The filter that the pages share, as it travels in the address."""

from dataclasses import fields

from spanloom.core.errors import UserError
from spanloom.workbench.access.routes import WebRequest
from spanloom.workbench.store.search import Filter


def carried(call: WebRequest) -> dict[str, str]:
    """The filter as it was typed, for links to other pages."""
    return {field.name: text for field in fields(Filter) if (text := call.query.get(field.name, "").strip())}


def page_number(call: WebRequest) -> int:
    text = call.query.get("page") or "1"
    if not (text.isdecimal() and len(text) < 10 and int(text)):
        raise UserError(f"{text!r} is not a page number")
    return int(text)
