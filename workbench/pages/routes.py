"""The addresses of the pages."""

from pathlib import Path

from starlette.responses import Response

from spanloom.workbench.access.routes import Route

_STATIC = {"style.css": "text/css", "keys.js": "text/javascript", "icon.svg": "image/svg+xml"}


def _static(name: str) -> Route:
    file = Path(__file__).parent / "static" / name
    return Route("GET", f"/static/{name}", "public", lambda _: Response(file.read_bytes(), media_type=_STATIC[name]))


ROUTES = [*map(_static, _STATIC)]
