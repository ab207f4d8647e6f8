"""One OTLP request over HTTP or gRPC.

A `Transport` imports all that it needs when it is made, on the application's thread. A package that another thread is
importing stands half-loaded in `sys.modules`, where the application's libraries find it, and hangs a forked child.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from importlib.metadata import entry_points
from typing import Any

from opentelemetry import context

from spanloom.backends.destination import GRPC, Destination
from spanloom.backends.transport.receipt import Delivery, DeliveryReceipt, Send
from spanloom.core.errors import UserError
from spanloom.processors.engine.otel import SUPPRESS_KEY

__all__ = ["Delivery", "DeliveryReceipt", "Transport", "untraced"]


@contextmanager
def untraced() -> Iterator[None]:
    """Keep the HTTP and gRPC instrumentors from tracing an export, which would have to be exported in turn."""
    token = context.attach(context.set_value(SUPPRESS_KEY, True, context.Context()))
    try:
        yield
    finally:
        context.detach(token)


class Transport:
    """Connects at the first send, and again after a failure, so that no client's own back-off delays a retry."""

    def __init__(self, to: Destination) -> None:
        client = import_module(f"{__name__}.{'grpc' if to.protocol == GRPC else 'http'}")
        self._connect: Callable[[Any], Send] = client.connector(to)
        self._credentials = partial(_credentials, to.credential_provider)
        self._send: Send | None = None
        if to.credential_provider:  # its imports show only when it is called
            with suppress(Exception):  # the send meets the same error, and reports it
                self.connect()

    def reset(self) -> None:
        """Forget the connection, as a forked child must."""
        self._send = None

    def connect(self) -> Send:
        """Set up the client. This sends nothing."""
        send = self._send = self._send or self._connect(self._credentials())
        return send

    def send(self, body: bytes, timeout: float) -> DeliveryReceipt:
        try:
            with untraced():
                reply = self.connect()(body, timeout)
        except Exception as error:  # an unreadable certificate, a broken credential provider, an illegal header
            reply = DeliveryReceipt(
                Delivery.REFUSED, str(error) if isinstance(error, UserError) else type(error).__name__
            )
        if reply.outcome is Delivery.UNAVAILABLE:
            self.reset()
        return reply


def _credentials(name: str) -> Any:
    if not name:
        return None
    for entry in entry_points(group="opentelemetry_otlp_credential_provider", name=name):
        return entry.load()()
    raise UserError(f"the credential provider {name!r} is not installed")
