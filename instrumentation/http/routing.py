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
        self._routes: dict[str, list[_Route]] = {}
        for wire in formats:
            for line in wire.routes:
                folder, _, last = line.rpartition("/")
                word = folder.rpartition("/")[2] + "/" if last.endswith("}") else last.rpartition(":")[2]
                self._routes.setdefault(word, []).append(_Route(line, wire))
        words = "|".join(re.escape(word.rstrip("/")) for word in self._routes)
        self.may_match = re.compile(rf"[/:](?:{words})\b").search
        """False for nearly every URL that has no route. All of an application's requests pay for this test."""

    def find(self, method: str, path: str) -> Sequence[Routed]:
        """The path is as it is sent, without the query."""
        path = path.rstrip("/")
        folder, _, last = path.rpartition("/")
        routes = self._routes.get(last.rpartition(":")[2]) or self._routes.get(folder.rpartition("/")[2] + "/")
        return [
            (route.wire, named)
            for route in routes or ()
            if route.start in path and route.method == method and (named := route.match(path)) is not None
        ]


class _Route:
    def __init__(self, line: str, wire: WireFormat) -> None:
        self.method, self._template = line.split()
        self.start, self._has_names, _ = self._template.partition("{")
        self.wire = wire

    def match(self, path: str) -> dict[str, str] | None:
        if not self._has_names:
            return {} if path.endswith(self.start) else None
        found = self._pattern.fullmatch(path)
        return {name: unquote(value) for name, value in found.groupdict().items()} if found else None

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        """A name may hold slashes, as an ARN does, unless it ends the path."""
        pattern = re.sub(r"\\\{(\w+)\\\}$", r"(?P<\1>[^/]+)", re.escape(self._template))
        return re.compile(".*" + re.sub(r"\\\{(\w+)\\\}", r"(?P<\1>.+)", pattern))
