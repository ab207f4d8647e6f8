"""`spanloom import`: loads traces from files, Jaeger or Tempo."""

import argparse
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator

from spanloom.cli import options
from spanloom.core.errors import UserError
from spanloom.semconv.record import SpanRecord
from spanloom.workbench.access.tokens import checked_name
from spanloom.workbench.intake.decoded import Decoded, Refusals
from spanloom.workbench.intake.files import read_file
from spanloom.workbench.intake.ingest import ingest
from spanloom.workbench.intake.remote import TEMPO_CUTOFF_NS, Jaeger, Tempo, keep_between
from spanloom.workbench.intake.stages import Stages
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.model import DEFAULT_TENANT
from spanloom.workbench.store.search import Filter
from spanloom.workbench.store.times import counted, format_time
from spanloom.workbench.store.writer import Receipt

_BATCH = 1000


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", metavar="FILE", help="OTLP JSON or JSON Lines; .gz works, and - is stdin")
    parser.add_argument("--tenant", default=DEFAULT_TENANT, help="the tenant whose tokens will see these traces")
    options.add_db(parser)
    options.add_json(parser)
    remote = parser.add_argument_group("from a backend")
    backends = remote.add_mutually_exclusive_group()
    backends.add_argument("--jaeger", metavar="URL", help="such as http://localhost:16686")
    backends.add_argument("--tempo", metavar="URL", help="such as http://localhost:3200")
    remote.add_argument("--service", help="only traces that pass through this service")
    remote.add_argument("--since", metavar="TIME", help="default 24h")
    remote.add_argument("--until", metavar="TIME", help="default now")
    remote.add_argument("--trace", action="append", metavar="ID", help="just this trace; can be repeated")
    remote.add_argument("--header", action="append", default=[], metavar="'NAME: VALUE'", help="can be repeated")


def run(args: argparse.Namespace) -> int:
    problems: list[str] = []
    undecoded = Refusals()
    if bool(args.files) == bool(args.jaeger or args.tempo):
        raise UserError("name either files, or one of --jaeger URL and --tempo URL")
    if args.files and (args.service or args.since or args.until or args.trace or args.header):
        raise UserError("--service, --since, --until, --trace and --header are for --jaeger and --tempo, not files")
    owner = checked_name(args.tenant, "a tenant")
    from_files = (found for name in args.files for found in read_file(name, problems.append))
    source = _until_failure(from_files if args.files else _pull(args, problems.append), problems.append)
    with options.store(args, create=True) as store:
        before = store.last_change()
        receipt = _load(store, source, owner, undecoded)
        tasks = store.count_changed(before, owner)
    if refused := undecoded.counts.total() + receipt.refused.total():
        problems.append(undecoded.message(receipt.refused))
    if args.json:
        counts = {"spans": receipt.stored, "tasks": tasks, "repeated": receipt.repeated}
        options.print_json(counts | {"refused": refused})
    elif receipt.stored or receipt.repeated or not problems:
        again = f"; {receipt.repeated:,} were there already" if receipt.repeated else ""
        print(f"Imported {counted(receipt.stored, 'span')} into {counted(tasks, 'task')}{again}.")
    if receipt.stored and not tasks:
        options.note("None is a model, tool or agent span, so `traces` lists nothing; `show TRACE_ID` prints them.")
    for problem in problems:
        options.note(f"spanloom: {problem}")
    return 2 if problems else 0


def _load(store: Store, source: Iterable[Decoded], owner: str, undecoded: Refusals) -> Receipt:
    receipt, progress, stages = Receipt(), _Progress(), Stages()
    waiting: list[SpanRecord] = []
    for found in source:
        undecoded.add(found.refused)
        waiting += found.records
        while len(waiting) >= _BATCH or (waiting and progress.due):
            receipt.add(ingest(store, waiting[:_BATCH], owner, stages))
            del waiting[:_BATCH]
            progress.show(receipt)
    receipt.add(ingest(store, waiting, owner, stages))
    progress.clear()
    return receipt


def _until_failure(source: Iterable[Decoded], report: Callable[[str], None]) -> Iterator[Decoded]:
    """What came before a backend failed is still stored."""
    try:
        yield from source
    except UserError as error:
        report(str(error))


def _pull(args: argparse.Namespace, report: Callable[[str], None]) -> Iterator[Decoded]:
    headers = {}
    for header in args.header:
        if not (match := re.fullmatch(r"([\w-]+)\s*[:=]\s*([ -~]*)", header.strip(), re.ASCII)):
            raise UserError("write each --header as 'Name: value'")
        headers[match[1]] = match[2]
    source = Jaeger(args.jaeger, headers) if args.jaeger else Tempo(args.tempo, headers)
    if not args.trace:
        yield from _search(source, args)
    for trace_id in args.trace or ():
        if not re.fullmatch("[0-9a-fA-F]{1,32}", trace_id):
            report(f"{trace_id!r} is not a trace id, which has up to 32 hex digits")
        elif found := source.trace(trace_id.lower().zfill(32)):
            yield found
        else:
            report(f"the backend has no trace {trace_id}")


def _search(source: Jaeger | Tempo, args: argparse.Namespace) -> Iterator[Decoded]:
    since, until = Filter.parse({"since": args.since or "24h", "until": args.until or "now"}).period
    if since > until:
        raise UserError("--since, which defaults to 24h, is later than --until")
    cutoff, outside = time.time_ns() - TEMPO_CUTOFF_NS, 0
    for found in source.search(args.service, since, until):
        outside += keep_between(found, since, until)
        yield found
    if outside:
        options.note(f"Left out {counted(outside, 'trace')} that the backend found outside --since and --until.")
    if args.tempo and until > cutoff:
        options.note(f"Tempo 3 does not search its last 30 s. For traces after {format_time(cutoff)}, import again.")


class _Progress:
    """One line that is rewritten in a terminal; a line every few seconds in a log."""

    def __init__(self) -> None:
        self._live = sys.stderr.isatty()
        self._started = self._shown = time.monotonic()

    @property
    def due(self) -> bool:
        return time.monotonic() - self._shown >= (0.5 if self._live else 2)

    def show(self, receipt: Receipt) -> None:
        if self.due:
            self._shown = time.monotonic()
            count = receipt.stored + receipt.repeated
            line = f"{count:,} spans so far, {count / (self._shown - self._started):,.0f} a second"
            print(line, end="\x1b[K\r" if self._live else "\n", file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self._live:
            print("\x1b[K", end="", file=sys.stderr, flush=True)
