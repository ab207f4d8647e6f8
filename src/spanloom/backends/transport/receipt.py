"""What became of one request."""

from collections.abc import Callable
from enum import Enum
from typing import NamedTuple


class Delivery(Enum):
    ACCEPTED = "accepted"
    UNAVAILABLE = "unavailable"  # worth another try
    TOO_LARGE = "too large"
    UNSUPPORTED = "unsupported"
    DENIED = "denied"
    REFUSED = "refused"
    NOT_OTLP = "not OTLP"  # a status of success from something else, such as a sign-in page


class DeliveryReceipt(NamedTuple):
    outcome: Delivery
    detail: str = ""
    """A status or a kind of error. Never the server's own words, which may quote a key or a span."""
    rejected: int = 0
    """How many items of an accepted request were not taken."""
    retry_after: float = 0.0


Send = Callable[[bytes, float], DeliveryReceipt]
"""Takes a serialized request and a timeout in seconds."""
