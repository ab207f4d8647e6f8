"""OTLP over HTTP."""

import gzip
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from http.client import HTTPException
from typing import Any

import orjson

from spanloom.backends import messages
from spanloom.backends.destination import USER_AGENT, Destination, split_url
from spanloom.backends.transport.clients import Post, Response, client_for, login
from spanloom.backends.transport.receipt import Delivery, DeliveryReceipt, Send
from spanloom.backends.vendors import VENDORS

_FAILURES = {
    **dict.fromkeys((408, 429, 502, 503, 504), Delivery.UNAVAILABLE),
    **dict.fromkeys((404, 405, 501), Delivery.UNSUPPORTED),
    **dict.fromkeys((401, 403), Delivery.DENIED),
    413: Delivery.TOO_LARGE,
}
_COMPRESSORS: dict[str, Callable[[bytes, int], bytes]] = {"gzip": gzip.compress, "deflate": zlib.compress}
_LANGFUSE_PATH = "/api/public/otel/"  # it answers with the job that it has queued, in JSON


def connector(to: Destination) -> Callable[[Any], Send]:
    client = client_for(to)
    return lambda session: partial(_send, to, client(session))


def _send(to: Destination, post: Post, body: bytes, timeout: float) -> DeliveryReceipt:
    headers = {"content-type": "application/x-protobuf", "user-agent": USER_AGENT}
    headers |= {**login(split_url(to.url), "authorization"), **to.headers}
    if compress := _COMPRESSORS.get(to.compression):
        headers["content-encoding"], body = to.compression, compress(body, 1)
    try:
        response = post(body, headers, timeout)
    except (OSError, HTTPException) as error:
        return DeliveryReceipt(Delivery.UNAVAILABLE, type(error).__name__)
    status = f"HTTP {response.status}"
    if not 200 <= response.status < 300:
        return DeliveryReceipt(
            _FAILURES.get(response.status, Delivery.REFUSED), status, retry_after=retry_after(response)
        )
    if (rejected := _rejected(to, response)) is None:
        kind = "a web page" if response.body.lstrip().startswith(b"<") else "a body that is no OTLP reply"
        return DeliveryReceipt(Delivery.NOT_OTLP, f"{status} with {kind}")
    return DeliveryReceipt(Delivery.ACCEPTED, status, rejected)


def _rejected(to: Destination, response: Response) -> int | None:
    """How many items were not taken, or None if this is not what an OTLP receiver answers."""
    text = response.body.strip()
    if text.startswith(b"<"):
        return None
    if (rejected := messages.rejected(to.signal, response.body if text else b"")) is not None:
        return rejected
    with suppress(ValueError, TypeError, AttributeError):
        fields = orjson.loads(text)
        partial_success = fields.pop("partialSuccess", None) or fields.pop("partial_success", None) or {}
        own_words = to.backend in VENDORS or _LANGFUSE_PATH in to.url or response.status == 202
        if not fields or (own_words and not fields.get("error") and not fields.get("errors")):
            return sum(int(count) for name, count in partial_success.items() if name.startswith("rejected"))
    return None


def retry_after(response: Response) -> float:
    """In seconds."""
    if (asked := response.headers.get("retry-after", "").strip()).isdecimal():
        return float(asked)
    return max(mktime_tz(date) - time.time(), 0.0) if (date := parsedate_tz(asked)) else 0.0
