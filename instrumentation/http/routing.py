"""Finds the wire formats that have a route for a method and a path."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from urllib.parse import unquote

from spanloom.instrumentation.formats.base import WireFormat

Routed = tuple[WireFormat, dict[str, str]]
"""A format, and what stood for the names in its route."""


class Router:
    def __init__(self, formats: Iterable[WireFormat]) -> None:
        self._routes = [_Route(line, wire) for wire in formats for line in wire.routes]
        methods = {route.method for route in self._routes}
        self._endings = {method: _marks(self._routes, method, False) for method in methods}
        self._folders = {method: _marks(self._routes, method, True) for method in methods}

    def may_match(self, method: str, url: str) -> bool:
        """False for nearly every request that has no route. All of them pay for this test. A path will do."""
        if "?" in url or "#" in url:
            url = url.partition("?")[0].partition("#")[0]
        url, method = url.rstrip("/"), method.upper()
        if folders := self._folders.get(method):
            return url[: url.rfind("/") + 1].endswith(folders) or url.endswith(self._endings[method])
        return url.endswith(self._endings.get(method, ()))

    def find(self, method: str, path: str) -> Sequence[Routed]:
        """The path is as it is sent, without the query."""
        path = path.rstrip("/")
        return [
            (route.wire, named)
            for route in self._routes
            if route.mark in path and route.method == method and (named := route.match(path)) is not None
        ]


class _Route:
    def __init__(self, line: str, wire: WireFormat) -> None:
        self.method, self._template = line.split()
        self.wire = wire
        *before, last = re.split(r"\{\w+\}", self._template)
        self._has_names = bool(before)
        self.mark = last or before[-1]
        """The last part that is no name."""
        self.ends_in_name = not last

    def match(self, path: str) -> dict[str, str] | None:
        if not self._has_names:
            return {} if path.endswith(self.mark) else None
        found = self._pattern.fullmatch(path)
        return {name: unquote(value) for name, value in found.groupdict().items()} if found else None

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        """A name may hold slashes, as an ARN does, unless it ends the path."""
        pattern = re.sub(r"\\\{(\w+)\\\}$", r"(?P<\1>[^/]+)", re.escape(self._template))
        return re.compile(".*" + re.sub(r"\\\{(\w+)\\\}", r"(?P<\1>.+)", pattern))


def _marks(routes: Iterable[_Route], method: str, ends_in_name: bool) -> tuple[str, ...]:
    return tuple({route.mark for route in routes if (route.method, route.ends_in_name) == (method, ends_in_name)})
