"""`spanloom dataset`: turns tasks into regression cases."""

import argparse
import sys
from pathlib import Path
from typing import Any

from spanloom.cli import options
from spanloom.core.errors import UserError
from spanloom.core.frozen import parsed
from spanloom.core.terminal import printable
from spanloom.workbench.datasets import collection, importing
from spanloom.workbench.datasets.cases import Case
from spanloom.workbench.datasets.extraction import guessed_writes, withheld
from spanloom.workbench.evaluation.expectations import LISTS, Expected
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.queries import cases, conversations
from spanloom.workbench.store.queries.cases import Dataset
from spanloom.workbench.store.times import counted


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_db(parser)
    actions = parser.add_subparsers(dest="action", required=True)
    add = actions.add_parser("add", help="add a task as a case, or add to its case")
    collect = actions.add_parser("collect", help="add every conversation that was judged good")
    bring = actions.add_parser("import", help="add the cases in a CSV, JSON or JSON Lines file")
    remove = actions.add_parser("remove", help="take a case out")
    export = actions.add_parser("export", help="print the cases as JSON Lines")
    listing = actions.add_parser("list", help="list the datasets")
    for action in (add, collect, bring, remove, export):
        action.add_argument("name", metavar="NAME")
    for action in (add, remove, export):
        action.add_argument("--tenant", help="where several tenants have this id or name")
    add.add_argument("trace", metavar="ID", help="a trace id, or with --session a session id")
    add.add_argument("--session", action="store_true", help="add a whole conversation, as one case of several turns")
    remove.add_argument("trace", metavar="ID", help="of the case, or of its trace")
    bring.add_argument("file", metavar="FILE")
    bring.add_argument("--input", metavar="COLUMN", help="the column of the input, where that is not clear")
    bring.add_argument("--answer", metavar="COLUMN", help="the column of the reference answer")
    bring.add_argument("--tenant", help="whose dataset it is")
    collect.add_argument("--by-turn", action="store_true", help="make a case of each turn, with its history")
    collect.add_argument("--read", action="append", default=[], metavar="TOOL", help="a tool that changes nothing")
    options.add_filters(collect, without=("result",))
    for action in (add, collect, bring, remove, export, listing):
        options.add_db(action)
    for action in (add, collect, bring, export, listing):
        options.add_json(action)
    add_expectations(add)
    meaning = "a stand-in, as JSON or text, for a result that was not recorded"
    for action in (add, collect):
        how: dict[str, Any] = {"dest": "stand_ins", "type": _stand_in, "action": "append", "default": []}
        action.add_argument("--result", metavar="TOOL=RESULT", help=meaning, **how)
    export.add_argument("-o", "--output", metavar="FILE", help="write this file instead")


def add_expectations(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what was expected")
    group.add_argument("--expect", dest="behaviour", metavar="TEXT", help="the behaviour, in words")
    group.add_argument("--answer", metavar="TEXT", help="a reference answer")
    for name, meaning in LISTS.items():
        meaning += """; with arguments, as in 'refund {"order": 7}'""" * name.endswith("tools")
        group.add_argument(f"--{name.replace('_', '-')}", action="append", metavar="X", help=meaning)
    group.add_argument("--in-order", action="store_true", default=None, help="the tools must be called in that order")
    group.add_argument("--max-calls", action="append", default=[], metavar="TOOL=N", help="the most calls of a tool")
    group.add_argument("--max-steps", type=options.whole_number, metavar="N", help="the most model calls")


def expectations(args: argparse.Namespace) -> Expected:
    given = {name: getattr(args, name) for name in ("behaviour", "answer", *LISTS, "in_order", "max_steps")}
    return Expected.parse(given | {"max_calls": args.max_calls})


def _stand_in(text: str) -> tuple[str, Any]:
    tool, found, result = text.partition("=")
    if not found:
        raise argparse.ArgumentTypeError(f"{text!r} is not TOOL=RESULT")
    return tool.strip(), parsed(result)


def run(args: argparse.Namespace) -> None:
    if args.action == "import":
        _import(args)
        return
    with options.store(args) as store:
        if args.action == "list":
            rows = [each._asdict() for each in collection.listing(store)]
            options.print_rows(args, rows, Dataset._fields)
        elif args.action == "export":
            _write(args, exported(store, args.name, args.tenant))
        elif args.action == "remove":
            collection.remove(store, args.name, args.trace, args.tenant)
            print(printable(f"Removed the case from {args.name}."))
        elif args.action == "collect":
            _collect(store, args)
        else:
            if args.session:
                task = conversations.tasks_of(store, conversations.locate(store, args.trace, args.tenant))[0]
            else:
                task = store.locate(args.trace, args.tenant)
            case = collection.add(
                store, args.name, task, expectations(args), dict(args.stand_ins), args.session or None
            )
            if args.json:
                options.print_json(parsed(case.line()))
            else:
                print(f"Case {case.id} is in {args.name}.")
            note_gaps(case, args.name)


def _import(args: argparse.Namespace) -> None:
    collection.check_name(args.name)
    with Path(args.file).open("rb") as file:
        data = file.read(importing.MAX_BYTES + 1)
    try:
        found = importing.read(data, importing.Columns(args.input, args.answer))
    except UserError as error:
        raise UserError(f"nothing was imported from {args.file}: {error}") from None
    with options.store(args, create=True) as store:
        collection.add_imported(store, args.name, found.cases, args.tenant)
    if args.json:
        options.print_json([parsed(case.line()) for case in found.cases])
    else:
        print(f"Imported {counted(len(found.cases), 'case')} into {args.name}.")
    if found.archived:
        options.note(f"Left out {found.archived:,} that were archived.")
    if found.as_metadata:
        options.note(f"Kept as metadata, and not checked: {', '.join(found.as_metadata)}.")
    if bare := sum(not (case.expected.has_check or case.expected.has_limit) for case in found.cases):
        options.note(f"Without --judge or --evaluator, the gate cannot pass {counted(bare, 'case')} with no check.")


def _collect(store: Store, args: argparse.Namespace) -> None:
    reads = [name.strip() for names in args.read for name in names.split(",")]
    added, idle, failures = collection.collect(
        store, args.name, options.wanted(args), args.by_turn, dict(args.stand_ins), reads
    )
    if not (added or idle or failures):
        raise UserError("no matching conversation or task was judged good; see `spanloom feedback` and `review label`")
    if idle:
        options.note(f"Left out {idle:,} that called no tool, and so would check nothing.")
    if failures:
        options.note(f"Left out {len(failures):,} that cannot be a case. The first: {failures[0]}")
    if not added:
        raise UserError(f"nothing was added to {args.name}")
    for tool, why in {call["name"]: call["withheld"] for case in added for call in withheld(case.recorded)}.items():
        options.note(f"{tool} cannot be replayed yet: {why}. Collect again with --result {tool}=RESULT.")
    if guessed := ", ".join(sorted({name for case in added for name in guessed_writes(case)})):
        options.note(f"These count as writes: {guessed}. If one changes nothing, collect again with --read TOOL.")
    if args.json:
        options.print_json({"added": [case.id for case in added], "without_check": idle, "failed": failures})
    else:
        print(f"{counted(len(added), 'case')} in {args.name}.")


def note_gaps(case: Case, dataset: str) -> None:
    if not case.expected.has_check:
        command = f"spanloom dataset add {dataset} {case.source['trace_id']}"
        gap = "An agent that does nothing meets" if case.expected.has_limit else "Only --judge can pass"
        options.note(f"{gap} this case. Give it a check: `{command}` with --contains, --answer or --tools.")
    for tool, why in {call["name"]: call["withheld"] for call in withheld(case.recorded)}.items():
        command = f"spanloom dataset add {dataset} {case.source['trace_id']} --result {tool}=RESULT"
        options.note(f"{tool} cannot be replayed yet: {why}. Give it a stand-in with `{command}`.")


def exported(store: Store, name: str, tenant: str | None) -> list[str]:
    dataset = collection.find(store, name, tenant)
    if dataset.expired:
        options.note(f"Retention has deleted the content of {counted(dataset.expired, 'case')} in {name}.")
    if stale := [
        collection.id_in(row) for row in cases.rows(store, dataset) if collection.is_no_longer_good(store, row)
    ]:
        options.note(f"These cases expect the actions of work that is no longer judged good: {', '.join(stale)}.")
    return collection.export(store, dataset)


def _write(args: argparse.Namespace, lines: list[str]) -> None:
    if args.json:
        text = options.as_json([parsed(line) for line in lines]) + "\n"
    else:
        text = "".join(f"{line}\n" for line in lines)
    if args.output:
        Path(args.output).write_bytes(text.encode())
    else:  # UTF-8 and LF, whatever the terminal's habits
        sys.stdout.flush()
        sys.stdout.buffer.write(text.encode())
