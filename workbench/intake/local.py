"""The `local` exporter: spans go straight to the workbench's store. For a file, it needs no extra."""

import logging
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from spanloom.backends.destination import Destination
from spanloom.backends.sinks import OtlpSink
from spanloom.backends.transport import Delivery, DeliveryReceipt, untraced
from spanloom.core.errors import UserError
from spanloom.core.guard import lost
from spanloom.runtime import runtime
from spanloom.runtime.forks import ForkFence
from spanloom.semconv.record import SpanRecord
from spanloom.settings import is_url
from spanloom.workbench.store.connection import StoreBusy
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.database import Address, Database

_PATIENCE = 0.05  # for one try, during which a fork waits
_TRY_FOR = 1.0


class LocalSink(OtlpSink):
    """Shares the queue of the other exporters, and so their bounds, retries and behaviour after a fork."""

    def __init__(self, address: Address) -> None:
        if is_url(address):  # its driver is imported here, and not on the exporter's thread
            self._database = Database(address, _TRY_FOR)
        else:  # the application may change directory later
            self._database = Database(Path(address).absolute(), _PATIENCE, _report)
        name = self._database.name
        super().__init__(Destination("local", "traces", url=name if is_url(address) else Path(name).as_uri()))
        self._fence = ForkFence(runtime.forks, 5.0)
        self._opener: int | None = None
        self.outbox.export = self._export
        if not is_url(address) and os.path.exists(name):
            # A migration on the exporter's thread would be undone by each exit of a short process.
            with suppress(UserError, OSError), self._opened():  # the first export reports what is wrong
                pass

    def _export(self, records: Sequence[SpanRecord]) -> DeliveryReceipt:
        deadline = time.monotonic() + _TRY_FOR
        while (reply := self._write(records)).outcome is Delivery.UNAVAILABLE and time.monotonic() < deadline:
            time.sleep(0.005)
        return reply

    def _write(self, records: Sequence[SpanRecord]) -> DeliveryReceipt:
        try:
            with self._opened() as store:
                refused = store.add(records).refused
        except StoreBusy as error:
            return DeliveryReceipt(Delivery.UNAVAILABLE, str(error))
        except (UserError, OSError) as error:
            return DeliveryReceipt(Delivery.REFUSED, str(error))
        for reason, count in refused.items():
            lost("span", reason, count)
        return DeliveryReceipt(Delivery.ACCEPTED)

    @contextmanager
    def _opened(self) -> Iterator[Store]:
        """A child that inherits an open SQLite file believes that it holds its locks, and would corrupt it.

        It could not share a connection to a server either.
        """
        with self._fence, untraced():
            if self._opener not in (None, os.getpid()):  # a fork does not wait for ever
                raise UserError("this process was forked in the middle of a write")
            self._opener = os.getpid()
            try:
                with closing(self._database), self._database.open(create=True) as store:
                    yield store
            finally:
                self._opener = None


def _report(progress: str) -> None:
    logging.getLogger("spanloom").warning("spanloom: %s", progress)
