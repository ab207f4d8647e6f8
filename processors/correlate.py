"""Gives every span of a trace the session, user, workflow and tenant ids and the versions that any of them knows."""

from collections.abc import Mapping
from typing import Any

from opentelemetry import baggage
from opentelemetry.context import Context

from spanloom import settings
from spanloom.core.recorder import DECLINED, Ids
from spanloom.runtime import runtime
from spanloom.semconv import attributes as A
from spanloom.semconv.record import SpanRecord

_NAMES = tuple(A.CORRELATION.values())
_PERSONAL = (A.USER_ID, A.SESSION_ID, A.TENANT_ID)


def learn(trace_id: int, attributes: Mapping[str, Any]) -> None:
    known = runtime.traces.ids.get(trace_id)
    if attributes.get(A.SNAPSHOT) == DECLINED[A.SNAPSHOT]:  # the spans around a run hold its input and output too
        known = runtime.traces.ids.put(trace_id, {**(known or {}), **DECLINED})
    for name in _NAMES:
        if name in attributes:
            if known is None:
                known = runtime.traces.ids.put(trace_id, {})
            if known.setdefault(name, attributes[name]) != attributes[name] and name in A.IDENTITIES:
                known[name] = None
                if name in (A.USER_ID, A.TENANT_ID):  # what only one of two people has said is not the other's
                    known.update({each: None for each in _PERSONAL if known.get(each) != attributes.get(each)})


def read_baggage(trace_id: int, context: Context) -> None:
    """Note ids from incoming baggage. Anyone can send those, so they are added only after the snapshot decision."""
    if settings.current().propagate_ids and (entries := baggage.get_all(context)):
        runtime.traces.claimed_ids.put(trace_id, {name: str(entries[name]) for name in _NAMES if name in entries})


def ids_for(trace_id: int) -> Ids:
    return {name: value for name, value in tuple(runtime.traces.ids.get(trace_id, {}).items()) if value is not None}


class Correlate:
    def __call__(self, record: SpanRecord) -> None:
        attributes = record.attributes
        if not record.native:
            if A.CONVERSATION_ID in attributes:
                attributes.setdefault(A.SESSION_ID, attributes[A.CONVERSATION_ID])
            learn(record.trace_id, attributes)
        if record.trace_id in runtime.traces.ids:
            _fill(attributes, ids_for(record.trace_id))
        if A.SESSION_ID in attributes:
            attributes[A.CONVERSATION_ID] = attributes[A.SESSION_ID]


class AddClaimedIds:
    def __call__(self, record: SpanRecord) -> None:
        if ids := runtime.traces.claimed_ids.get(record.trace_id):
            _fill(record.attributes, ids)
            if A.SESSION_ID in ids:
                record.attributes.setdefault(A.CONVERSATION_ID, ids[A.SESSION_ID])


def add_inferred_session(record: SpanRecord) -> None:
    """It comes last: a guess does not decide whose content is kept."""
    if record.inferred_session is not None and A.SESSION_ID not in record.attributes:
        record.attributes[A.SESSION_ID], record.attributes[A.SESSION_INFERRED] = record.inferred_session, True


def _fill(attributes: dict[str, Any], ids: Ids) -> None:
    for name, value in ids.items():
        if name not in attributes:
            attributes[name] = value
