"""Pulls traces from Jaeger's and Tempo's query APIs."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import Any, TypeVar
from urllib.parse import urlsplit

import orjson
import urllib3

from spanloom.backends.destination import checked_url
from spanloom.core.errors import UserError
from spanloom.workbench.intake.decoded import Decoded
from spanloom.workbench.intake.otlp_json import decode_json
from spanloom.workbench.store.times import format_time

T = TypeVar("T")
_SECOND = 10**9
_HOUR = 3600 * _SECOND
_WEEK = 7 * 86400  # the longest range that Tempo searches, unless it is set up otherwise
_MAX_PAGE = 100_000
TEMPO_CUTOFF_NS = 30 * _SECOND
"""Tempo 3 ends every search this long ago. If that is before its start, it searches the last 15 minutes instead."""


class Api:
    def __init__(self, product: str, url: str, headers: Mapping[str, str]) -> None:
        parts = urlsplit(checked_url(url, f"--{product.lower()}"))
        if parts.username:
            raise UserError("give credentials with --header 'Authorization: Basic ...', not in the URL")
        self._url = parts._replace(query="", fragment="").geturl().rstrip("/").removesuffix("/api")
        self._name = f"{product} at {self._url}"
        retries = urllib3.Retry(3, backoff_factor=0.3, status_forcelist=(429, 502, 503, 504), raise_on_status=False)
        sent = {"Accept": "application/json", "Accept-Encoding": "gzip", **headers}
        self._pool = urllib3.PoolManager(headers=sent, retries=retries, timeout=urllib3.Timeout(connect=5, read=120))

    def get(self, path: str, query: Mapping[str, Any] | None = None, may_lack: bool = False) -> dict[str, Any]:
        try:
            reply = self._pool.request("GET", self._url + path, fields=query, redirect=False)
        except (urllib3.exceptions.HTTPError, ValueError) as error:
            cause = type(getattr(error, "reason", error)).__name__
            raise UserError(f"cannot reach {self._name} ({cause}); check the address and headers") from None
        if reply.status == 404 and may_lack:
            return {}
        if reply.status != 200:
            said = reply.data[:200].decode(errors="replace").strip()
            raise UserError(f"{self._name} answers {path} with HTTP {reply.status}: {said}")
        try:
            return dict(orjson.loads(reply.data))
        except (TypeError, ValueError):
            raise UserError(f"{self._name} does not answer {path} with JSON; is that its query port?") from None


def _windows(
    fetch: Callable[[int, int, int], tuple[T, int]], since_ns: int, until_ns: int, page: int, shortest: int = 1
) -> Iterator[T]:
    """Neither API has pages, so this walks through time in steps, of whole seconds, that do not fill an answer."""
    start, last, step = since_ns // _SECOND, until_ns // _SECOND + 1, _WEEK
    while start < last:
        step = min(max(step, shortest), _WEEK, last - start)
        result, count = fetch(start, start + step, page)
        yield result
        if count < page:
            start += step
            step *= 2 if count < page / 3 else 1
        elif step > shortest:
            step //= 4
        elif page < _MAX_PAGE:
            page = min(page * 5, _MAX_PAGE)
        else:
            raise UserError(f"more than {page:,} traces are at {format_time(start * _SECOND)}; narrow it by --service")


def keep_between(found: Decoded, since_ns: int, until_ns: int) -> int:
    """Leave the traces in which a span starts in the range, and count the others. A backend may answer with more."""
    kept = {record.trace_id for record in found.records if since_ns <= record.start_ns <= until_ns}
    others = {record.trace_id for record in found.records} - kept
    found.records = [record for record in found.records if record.trace_id in kept]
    return len(others)


class Jaeger:
    PAGE = 200

    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        self._api = Api("Jaeger", url, headers)

    def trace(self, trace_id: str) -> Decoded | None:
        reply = self._api.get(f"/api/v3/traces/{trace_id}", {"raw_traces": "true"}, may_lack=True)
        return decode_json(reply) if reply else None

    def search(self, service: str | None, since_ns: int, until_ns: int) -> Iterator[Decoded]:
        services = self._api.get("/api/v3/services").get("services") or []
        if service and service not in services:
            raise UserError(f"Jaeger has no service {service}; it has {', '.join(sorted(services)) or 'none'}")
        seen: set[int] = set()
        for name in [service] if service else services:
            for found in _windows(self._finder(name), since_ns, until_ns, self.PAGE):
                found.records = [record for record in found.records if record.trace_id not in seen]
                seen.update(record.trace_id for record in found.records)
                yield found

    def _finder(self, service: str) -> Callable[[int, int, int], tuple[Decoded, int]]:
        def fetch(start: int, end: int, page: int) -> tuple[Decoded, int]:
            query = {
                "query.service_name": service,
                "query.start_time_min": format_time(start * _SECOND),
                "query.start_time_max": format_time(end * _SECOND),
                "query.num_traces": page,  # newer releases call it search_depth, and take both
                "query.raw_traces": "true",  # without Jaeger's guesses at clock skew
            }
            found = decode_json(self._api.get("/api/v3/traces", query, may_lack=True))
            return found, len({record.trace_id for record in found.records})

        return fetch


class Tempo:
    PAGE = 1000

    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        self._api = Api("Tempo", url, headers)

    def trace(self, trace_id: str) -> Decoded | None:
        reply = self._api.get(f"/api/traces/{trace_id}", may_lack=True)
        return decode_json(reply) if reply else None

    def search(self, service: str | None, since_ns: int, until_ns: int) -> Iterator[Decoded]:
        traceql = f"{{ resource.service.name = {json.dumps(service, ensure_ascii=False)} }}" if service else "{}"

        def fetch(start: int, end: int, page: int) -> tuple[list[str], int]:
            found = self._api.get("/api/search", {"q": traceql, "start": start, "end": end, "limit": page})
            try:  # Tempo leaves off leading zeros
                ids = [f"{int(trace['traceID'], 16):032x}" for trace in found.get("traces") or ()]
            except (KeyError, TypeError, ValueError):
                raise UserError("the answer to /api/search is not Tempo's") from None
            return ids, len(ids)

        # No step starts near the cutoff: what is newer is one step, from well before it.
        recent_ns = time.time_ns() - 2 * TEMPO_CUTOFF_NS
        older = _windows(fetch, since_ns, min(until_ns, recent_ns), self.PAGE)
        newer = _windows(fetch, recent_ns, min(until_ns, recent_ns + _HOUR), self.PAGE, shortest=_WEEK)
        seen: set[str] = set()
        for ids in chain(older, newer):
            for trace_id in ids:
                if trace_id not in seen and (trace := self.trace(trace_id)):
                    seen.add(trace_id)
                    yield trace
