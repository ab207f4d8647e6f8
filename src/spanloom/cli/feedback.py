"""`spanloom feedback`: loads outcomes and scores from a file."""

import argparse
import sys
from pathlib import Path

from spanloom.cli import options
from spanloom.core.errors import UserError
from spanloom.workbench.evaluation import feedback, feedback_file, forwarding
from spanloom.workbench.store.connection import StoreError
from spanloom.workbench.store.times import counted

_NAMED = 5


def configure(parser: argparse.ArgumentParser) -> None:
    meaning = f"CSV, JSON Lines or - for standard input, with the fields {', '.join(feedback.FIELDS)}"
    parser.add_argument("file", metavar="FILE", help=meaning)
    parser.add_argument("--tenant", help="the tenant whose conversations and tasks these are")
    options.add_db(parser)
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    data = sys.stdin.buffer.read() if args.file == "-" else Path(args.file).expanduser().read_bytes()
    with options.store(args, create=True) as store:
        try:
            loaded = feedback_file.load(store, data, args.tenant)
        except StoreError:
            raise
        except UserError as problem:
            raise UserError(f"{args.file}: {problem}") from None
    for line, problem_text in loaded.refused:
        options.note(f"spanloom: {args.file}, line {line}: {problem_text}")
    _note_doubts(loaded)
    if args.json:
        counts = {"loaded": loaded.rows, "success": loaded.successes, "failure": loaded.failures}
        refused = [{"line": line, "problem": text} for line, text in loaded.refused]
        options.print_json(counts | {"waiting": len(loaded.waiting), "refused": refused})
    else:
        left = f" Refused {counted(len(loaded.refused), 'row')}." if loaded.refused else ""
        print(f"Loaded {counted(loaded.rows, 'row')}: {loaded.successes:,} success, {loaded.failures:,} failure.{left}")
    if not forwarding.flush():
        raise UserError("the rows are in the store, but SPANLOOM_EVALUATION_EXPORTER did not take them all")
    return 2 if loaded.refused else 0


def _some(things: list[object]) -> str:
    return ", ".join(str(each)[:40] for each in things[:_NAMED]) + (", ..." if things[_NAMED:] else "")


def _note_doubts(loaded: feedback_file.Loaded) -> None:
    if loaded.ignored:
        options.note(f"These columns are not fields of feedback, and were left out: {_some([*loaded.ignored])}.")
    if loaded.waiting:
        rows, lines = counted(len(loaded.waiting), "row"), _some([*loaded.waiting])
        options.note(f"Kept {rows} for a conversation or trace that is not in the store yet (line {lines}).")
    if loaded.undecided:
        words = _some([word for word, _ in loaded.undecided.most_common()])
        options.note(f"These words say neither success nor failure; a score beside them would: {words}.")
