"""The `local` exporter: spans go straight to the workbench's file. It needs no server, and no extra."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from spanloom.backends.destination import Destination
from spanloom.backends.forks import ForkFence
from spanloom.backends.sinks import OtlpSink
from spanloom.backends.transport import Outcome, Reply, untraced
from spanloom.core.errors import UserError
from spanloom.core.guard import lost
from spanloom.semconv.record import SpanRecord
from spanloom.workbench.store.core import Store, open_store
from spanloom.workbench.store.database import StoreBusy

_PATIENCE = 0.05  # for one try, during which a fork waits
_TRY_FOR = 1.0


class LocalSink(OtlpSink):
    """Shares the queue of the other exporters, and so their bounds, retries and behaviour after a fork."""

    def __init__(self, path: Path) -> None:
        self._path = Path(path).absolute()  # the application may change directory later
        super().__init__(Destination("local", "traces", url=self._path.as_uri()))
        self._fence = ForkFence(5.0)
        self._opener: int | None = None
        self.outbox.export = self._export

    def _export(self, records: Sequence[SpanRecord]) -> Reply:
        deadline = time.monotonic() + _TRY_FOR
        while (reply := self._write(records)).outcome is Outcome.UNAVAILABLE and time.monotonic() < deadline:
            time.sleep(0.005)
        return reply

    def _write(self, records: Sequence[SpanRecord]) -> Reply:
        try:
            with self._opened() as store:
                refused = store.add(records).refused
        except StoreBusy:
            return Reply(Outcome.UNAVAILABLE, "another process is writing to it")
        except (UserError, OSError) as error:
            return Reply(Outcome.REFUSED, str(error))
        for reason, count in refused.items():
            lost("span", reason, count)
        return Reply(Outcome.ACCEPTED)

    @contextmanager
    def _opened(self) -> Iterator[Store]:
        """A child that inherits an open SQLite file believes that it holds its locks, and would corrupt it."""
        with self._fence, untraced():
            if self._opener not in (None, os.getpid()):  # a fork does not wait for ever
                raise UserError("this process was forked in the middle of a write")
            self._opener = os.getpid()
            try:
                with open_store(self._path, create=True, patience=_PATIENCE) as store:
                    yield store
            finally:
                self._opener = None
