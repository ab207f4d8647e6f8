"""Finds the wire formats that have a route for a method and a path."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

from spanloom.instrumentation.formats.base import WireFormat

Routed = tuple[WireFormat, dict[str, str]]
"""A format, and what stood for the names in its route."""
_NAME = re.compile(r"\\\{(\w+)\\\}")


class Router:
    """Every request of the application comes here, so one that is no model call costs two look-ups in a dict."""

    def __init__(self, formats: Iterable[WireFormat]) -> None:
        self._routes: dict[str, list[tuple[str, str, WireFormat]]] = {}
        for wire in formats:
            for route in wire.routes:
                method, template = route.split()
                folder, _, last = template.rpartition("/")
                word = folder.rpartition("/")[2] + "/" if last.endswith("}") else last.rpartition(":")[2]
                self._routes.setdefault(word, []).append((method, template, wire))

    def find(self, method: str, path: str) -> list[Routed]:
        """The path is as it is sent, without the query."""
        folder, _, last = path.rstrip("/").rpartition("/")
        routes = self._routes.get(last.rpartition(":")[2]) or self._routes.get(folder.rpartition("/")[2] + "/")
        if routes is None:
            return []
        path, found = path.rstrip("/"), []
        for wanted, template, wire in routes:
            if wanted == method and (named := _match(template, path)) is not None:
                found.append((wire, named))
        return found


def _match(template: str, path: str) -> dict[str, str] | None:
    if "{" not in template:
        return {} if path.endswith(template) else None
    # A name may hold slashes, as an ARN does, unless it ends the path.
    pattern = _NAME.sub(r"(?P<\1>.+)", re.escape(template))
    match = re.fullmatch(".*" + re.sub(r"\.\+\)$", "[^/]+)", pattern), path)
    return {name: unquote(value) for name, value in match.groupdict().items()} if match else None
