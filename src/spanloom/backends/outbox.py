"""One destination's queue and thread: bounded in bytes, patient through an outage, and quiet after one warning."""

import math
import os
import time

# Bound now, before gevent can patch them: a green thread would stall the application inside a gRPC call.
from _thread import allocate_lock, start_new_thread
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from spanloom.backends import messages
from spanloom.backends.destination import Destination, number
from spanloom.backends.transport import Delivery, DeliveryReceipt, Transport
from spanloom.core.guard import contained, losses, lost, warn_once
from spanloom.runtime import runtime
from spanloom.semconv.record import SpanRecord

QUEUE_BYTES = 64 * 2**20
_GIVE_UP_AFTER = 300.0
_FIRST_BACKOFF, _LONGEST_BACKOFF, _LONGEST_RETRY_AFTER = 0.1, 5.0, 60.0
_FAILURES_IN_AN_OUTAGE = 4
_WORKER_PATIENCE = 0.25  # how long a flush waits for the worker to take up a request, before it sends it itself
_THINGS = {"traces": "span", "metrics": "metric", "logs": "log"}


class _Parcel(NamedTuple):
    body: bytes
    items: int
    queued_at: float
    records: Sequence[SpanRecord] = ()  # kept only for a fallback or an exporter
    alone: bool = False  # a piece of a request that was too large, which must not be joined again


def _count(batch: Sequence[_Parcel]) -> int:
    return sum(parcel.items for parcel in batch)


def _records(batch: Sequence[_Parcel]) -> list[SpanRecord]:
    return [record for parcel in batch for record in parcel.records]


class Outbox:
    """Takes serialized OTLP requests, and sends them joined up to the destination's limits."""

    fallback: Callable[[Sequence[SpanRecord]], None] | None = None
    """If set, it gets the spans that the destination does not take, and they are not retried."""
    export: Callable[[Sequence[SpanRecord]], DeliveryReceipt] | None = None
    """If set, it gets the spans in place of OTLP."""

    def __init__(self, destination: Destination) -> None:
        self.destination = destination
        self.max_items = self._max_queued_items = math.inf
        self._timeout = destination.timeout
        # Spans have waited for their own delay in the gate.
        self._delay = number(0, "OTEL_BLRP_SCHEDULE_DELAY") / 1000 if destination.signal == "logs" else 0.0
        if prefix := {"traces": "OTEL_BSP", "logs": "OTEL_BLRP"}.get(destination.signal):
            self._max_queued_items = number(math.inf, f"{prefix}_MAX_QUEUE_SIZE")
            self.max_items = min(number(4096, f"{prefix}_MAX_EXPORT_BATCH_SIZE"), self._max_queued_items)
            self._timeout = min(self._timeout, number(math.inf, f"{prefix}_EXPORT_TIMEOUT") / 1000)
        self._thing = _THINGS[destination.signal]
        self._closed = False
        self._transport = Transport(destination) if destination.url else None
        self.reset()
        runtime.forks.in_child(self.reset)

    def reset(self) -> None:
        """Start empty, as a forked child must: what is queued is the parent's to send."""
        if self._transport:
            self._transport.reset()
        self._lock = allocate_lock()  # guards the queue and its totals
        self._sending = allocate_lock()
        self._bell = allocate_lock()  # released to wake the worker
        self._queue: deque[_Parcel] = deque()
        self._in_flight: list[_Parcel] = []
        self._bytes = self._items = self._failures = self._drops = 0
        self._retry_at = self._throttled_until = self._flushed_at = 0.0
        self._working = self._explained = self._recovered = False

    def put(self, body: bytes, count: int, records: Sequence[SpanRecord] = ()) -> None:
        """Queue a request of `count` items. It never waits; a full queue drops its oldest."""
        if self._closed:
            if not self.destination.optional:
                self._drop(count, "after shutdown")
            return
        overflow = 0
        with self._lock:
            self._queue.append(_Parcel(body, count, time.monotonic(), records if self.fallback or self.export else ()))
            self._bytes += len(body)
            self._items += count
            while len(self._queue) > 1 and (self._bytes > QUEUE_BYTES or self._items > self._max_queued_items):
                overflow += self._pop().items
            if not self._working:
                with suppress(RuntimeError):  # no new threads at interpreter shutdown; the flush sends instead
                    start_new_thread(self._work, ())
                    self._working = True
        self._wake()
        if overflow:
            self._warn("does not keep up", "the oldest data is dropped")
            self._drop(overflow, "queue full")

    def prepare(self) -> None:
        """Set up the client now, so that a deadline is spent on the backend alone."""
        if (self._queue or self._in_flight) and self._transport:
            with suppress(Exception):  # the send meets the same error, and reports it
                self._transport.connect()

    def flush(self, deadline: float) -> bool:
        """Deliver what is queued now. It gives up early in an outage, and leaves the rest queued."""
        started = waiting_since = self._flushed_at = time.monotonic()
        drops, enough = self._drops, max(self._failures + 1, _FAILURES_IN_AN_OUTAGE)
        self._retry_at = self._throttled_until
        self._wake()
        while self._holds_any_from(started):
            now = time.monotonic()
            if max(now, self._retry_at) >= deadline or self._failures >= enough:
                return False
            if self._sending.locked() or now < self._retry_at:
                waiting_since = now
            elif not self._working or now - waiting_since > _WORKER_PATIENCE:
                self._send_next(min(self._timeout, deadline - now))
                continue
            time.sleep(0.002)
        return self._drops == drops

    def close(self, deadline: float) -> None:
        self.flush(deadline)
        self._closed = True
        with self._lock:
            unsent, self._in_flight = [*self._in_flight, *(self._pop() for _ in range(len(self._queue)))], []
        count = _count(unsent)
        self._wake()
        if self.fallback and count:
            self._fall_back(unsent, "no answer")
        elif count and not (self.destination.optional and self.destination.guessed):
            self._warn("did not answer before exit", "what was queued is lost")
            self._drop(count, "backend unavailable")

    def _holds_any_from(self, moment: float) -> bool:
        with self._lock:
            return any(parcels and parcels[0].queued_at <= moment for parcels in (self._in_flight, self._queue))

    def _wake(self) -> None:
        with suppress(RuntimeError):  # rung already
            self._bell.release()

    def _work(self) -> None:
        while not self._closed:
            if (wait := self._next_send() - time.monotonic()) > 0:
                self._bell.acquire(timeout=min(wait, 3600))
            else:
                self._send_next(self._timeout)

    def _next_send(self) -> float:
        with self._lock:
            if not self._queue:
                return math.inf
            oldest = self._queue[0].queued_at
            due = (
                self._items >= self.max_items or self._bytes >= self.destination.max_bytes or oldest <= self._flushed_at
            )
            return max(self._retry_at, 0 if due else oldest + self._delay)

    def _pop(self) -> _Parcel:
        parcel = self._queue.popleft()
        self._bytes -= len(parcel.body)
        self._items -= parcel.items
        return parcel

    def _take(self) -> list[_Parcel]:
        """The oldest parcels that fit one request."""
        with self._lock:
            batch = [self._pop()] if self._queue else []
            size, items = sum(len(parcel.body) for parcel in batch), _count(batch)
            while self._queue and not (batch[0].alone or (following := self._queue[0]).alone):
                size, items = size + len(following.body), items + following.items
                if size > self.destination.max_bytes or items > self.max_items:
                    break
                batch.append(self._pop())
            self._in_flight = batch
        return batch

    def _send_next(self, timeout: float) -> None:
        with self._sending:
            if time.monotonic() < self._retry_at or not (batch := self._take()):
                return
            again = None
            with contained:
                body = b"".join(parcel.body for parcel in batch)  # joined requests are one request
                again = self._settle(batch, body, self._send(batch, body, timeout))
            if again is None:
                self._drop(_count(batch), "fault")
            with self._lock:
                self._in_flight = []
                for parcel in reversed(again or ()):
                    self._queue.appendleft(parcel)
                    self._bytes += len(parcel.body)
                    self._items += parcel.items
        self._wake()

    def _send(self, batch: list[_Parcel], body: bytes, timeout: float) -> DeliveryReceipt:
        if self.export:
            return self.export(_records(batch))
        assert self._transport
        return self._transport.send(body, timeout)

    def _settle(self, batch: list[_Parcel], body: bytes, reply: DeliveryReceipt) -> list[_Parcel]:
        """Act on a reply, and return what must be sent again."""
        to, count = self.destination, _count(batch)
        if self._closed:
            return []
        if reply.outcome is Delivery.ACCEPTED:
            self._recovered |= self._explained
            self._failures, self._explained = 0, False
            if reply.rejected:
                self._drop(reply.rejected, "rejected by the backend")
        elif reply.outcome is Delivery.TOO_LARGE:
            if pieces := messages.smaller(to.signal, body):
                return [_Parcel(piece, items, batch[0].queued_at, alone=True) for piece, items in pieces]
            self._drop(count, "too large for the backend")
        elif self.fallback:
            self._fall_back(batch, reply.detail)
        elif to.optional and reply.outcome is Delivery.UNSUPPORTED:
            self._closed = True
            with self._lock:
                self._queue.clear()
        elif to.optional and to.guessed:
            pass  # nobody asked for this signal, and the traces give the warning
        elif reply.outcome is Delivery.UNAVAILABLE:
            return self._back_off(batch, reply)
        elif reply.outcome is Delivery.NOT_OTLP:
            self._warn(f"is no OTLP receiver ({reply.detail})", f"the {to.signal} are counted as lost")
            self._drop(count, "not an OTLP receiver")
        else:
            self._warn(f"refuses {to.signal} ({reply.detail})", "they are dropped")
            self._drop(count, "refused by the backend")
        return []

    def _fall_back(self, batch: list[_Parcel], detail: str) -> None:
        assert self.fallback
        self._warn(f"does not take spans ({detail})", "no endpoint is set, so they are printed here")
        self.fallback(_records(batch))

    def _back_off(self, batch: list[_Parcel], reply: DeliveryReceipt) -> list[_Parcel]:
        now = time.monotonic()
        jitter = 0.8 + os.urandom(1)[0] / 640  # not from `random`, whose sequence is the application's
        backoff = min(_FIRST_BACKOFF * 2 ** min(self._failures, 10), _LONGEST_BACKOFF) * jitter
        self._throttled_until = now + min(reply.retry_after, _LONGEST_RETRY_AFTER)
        self._retry_at = max(now + backoff, self._throttled_until)
        if self._failures + 1 >= _FAILURES_IN_AN_OUTAGE:
            self._warn(f"is unavailable ({reply.detail})", "data is lost unless it is back soon")
        self._failures += 1
        if expired := sum(parcel.items for parcel in batch if now - parcel.queued_at > _GIVE_UP_AFTER):
            self._drop(expired, "backend unavailable")
        return [parcel for parcel in batch if now - parcel.queued_at <= _GIVE_UP_AFTER]

    def _warn(self, problem: str, consequence: str) -> None:
        """One warning for a backend, whichever of its signals meets trouble first.

        Once it has recovered, that warning no longer explains a loss, and `lost` reports the next.
        """
        if self._recovered:
            return
        self._explained = True
        to = self.destination
        place = f"{to.backend} at {to.address}" if to.url else to.backend
        warn_once(("backend", to.backend), "%s %s; %s. Run `spanloom doctor` for the fix", place, problem, consequence)

    def _drop(self, count: int, reason: str) -> None:
        self._drops += 1
        if self._explained:
            losses[self._thing, reason] += count
        else:
            lost(self._thing, reason, count)
