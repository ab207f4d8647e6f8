"""Turns a template into a page. Everything is escaped, and only markdown.py makes markup of trace text."""

import shlex
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from starlette.responses import HTMLResponse, Response

from spanloom.core.errors import UserError
from spanloom.semconv import attributes as A
from spanloom.semconv.types import FAILURE_MODES
from spanloom.workbench.access.routes import WebRequest
from spanloom.workbench.analysis.metrics import show
from spanloom.workbench.pages.markdown import rendered
from spanloom.workbench.pages.wanted import carried, narrowed, within
from spanloom.workbench.store.connection import StoreError, storable
from spanloom.workbench.store.detection.kinds import KINDS
from spanloom.workbench.store.measures import NONE, ONLY
from spanloom.workbench.store.model import has_failed, state_of
from spanloom.workbench.store.queries.suggestions import suggestions
from spanloom.workbench.store.search import CHOICES, Filter
from spanloom.workbench.store.times import counted, format_time

_WORKBENCH = Path(__file__).parent.parent


def render(call: WebRequest, template: str, status: int = 200, **values: Any) -> Response:
    page = _environment().get_template(template).render(values, request=call)
    return HTMLResponse(storable(page), status)


def render_filtered(
    call: WebRequest, template: str, values: Callable[[Filter], dict[str, Any]], is_list: bool = False, **frame: Any
) -> Response:
    """A page that extends filtered.html. A mistyped filter is shown in its form, where it can be put right."""
    frame |= {"carried": carried(call), "problem": None, "lack": None, "stored": bool(call.store.find(limit=1))}
    frame |= {"offered": suggestions(call.store), "understood": {}, "is_empty": False}
    try:
        frame["wanted"] = wanted = Filter.parse(call.query)
        frame["understood"] = wanted.query
        if not (is_list or call.store.find(wanted, limit=1)):  # a list finds that out by itself
            return render(call, template, **frame | {"is_empty": True})
        found = values(wanted)
    except StoreError:
        raise
    except UserError as error:
        return render(call, template, 400, **frame | {"problem": str(error)})
    return render(call, template, **frame | found)


def download(body: bytes, name: str, media_type: str) -> Response:
    return Response(body, media_type=media_type, headers={"content-disposition": f'attachment; filename="{name}"'})


def url(path: str, query: Mapping[str, Any] | None = None, **changes: Any) -> str:
    """An address with these parameters. Those that are None or empty are left out."""
    given = {name: value for name, value in {**(query or {}), **changes}.items() if value not in (None, "")}
    return f"{path}?{urlencode(given, errors='replace')}" if given else path


def clock(time_ns: int, pattern: str = "%Y-%m-%d %H:%M:%S") -> str:
    return datetime.fromtimestamp(time_ns // 10**9, UTC).strftime(pattern)


def lasting(seconds: float | None) -> str:
    """Three digits or so, in the unit that suits: a pause can last days."""
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds is not None and seconds >= 2 * size:
            return f"{seconds / size:,.1f} {unit}"
    return show(seconds, "seconds")


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader([_WORKBENCH / part / "templates" for part in ("pages", "review")]),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: "-" if value is None else value,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals |= {
        "url": url,
        "A": A,
        "ONLY": ONLY,
        "KINDS": KINDS,
        "NONE": NONE,
        "CHOICES": CHOICES,
        "markdown": rendered,
        "within": within,
        "narrowed": narrowed,
        "FAILURE_MODES": FAILURE_MODES,
    }
    environment.tests["failed"] = has_failed
    environment.filters |= {
        "show": show,
        "state": state_of,
        "clock": clock,
        "iso": format_time,
        "counted": counted,
        "lasting": lasting,
        "shell": shlex.quote,
        "words": lambda name: str(name).replace("_", " "),
    }
    return environment
