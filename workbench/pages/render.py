"""Turns a template into a page. Everything is escaped, and no template marks trace text as safe."""

from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from starlette.responses import HTMLResponse, Response

from spanloom.workbench.access.routes import Call
from spanloom.workbench.analysis.metrics import show
from spanloom.workbench.store.database import storable
from spanloom.workbench.store.times import counted, format_time

_WORKBENCH = Path(__file__).parent.parent


def render(call: Call, template: str, status: int = 200, **values: Any) -> Response:
    page = _environment().get_template(template).render(values, request=call)
    return HTMLResponse(storable(page), status)


def url(path: str, query: Mapping[str, Any] | None = None, **changes: Any) -> str:
    """An address with these parameters. Those that are None or empty are left out."""
    given = {name: value for name, value in {**(query or {}), **changes}.items() if value not in (None, "")}
    return f"{path}?{urlencode(given, errors='replace')}" if given else path


def clock(time_ns: int, pattern: str = "%Y-%m-%d %H:%M:%S") -> str:
    return datetime.fromtimestamp(time_ns // 10**9, UTC).strftime(pattern)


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
    environment.globals["url"] = url
    environment.filters |= {
        "show": show,
        "clock": clock,
        "iso": format_time,
        "counted": counted,
        "words": lambda name: str(name).replace("_", " "),
    }
    return environment
