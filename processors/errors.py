"""Lets a failed call be grouped and blamed without its error's text, which is content."""

from spanloom.core.frozen import thaw
from spanloom.core.keys import keyed_hash
from spanloom.processors.error_patterns import CALLS, message_in, party_of, pattern_of
from spanloom.semconv import attributes as A
from spanloom.semconv.record import ERROR, SpanRecord


class DescribeError:
    def __call__(self, record: SpanRecord) -> None:
        if record.status_code != ERROR:
            return
        attributes, unsent, record.unsent_error = record.attributes, record.unsent_error, None
        if attributes.get(A.SPAN_TYPE) not in CALLS or A.ERROR_FINGERPRINT in attributes:
            return
        places = (record.content, *(event.attributes for event in reversed(record.events)))
        raised = next((place[A.EXCEPTION_MESSAGE] for place in places if A.EXCEPTION_MESSAGE in place), unsent)
        message = message_in([thaw(raised), thaw(record.content.get(A.TOOL_RESULT)), record.status_message])
        if pattern := pattern_of(message):
            attributes[A.ERROR_FINGERPRINT] = keyed_hash(pattern)
        if party := party_of(attributes, message):
            attributes[A.ERROR_PARTY] = party
