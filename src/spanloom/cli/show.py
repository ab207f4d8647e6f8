"""`spanloom show`: prints a trace's tasks as trees."""

import argparse

from spanloom.backends.tree import render
from spanloom.cli import options
from spanloom.core.errors import UserError
from spanloom.core.terminal import printable
from spanloom.workbench.store.core import NotFound, Store
from spanloom.workbench.store.listing import as_trace
from spanloom.workbench.store.model import Task


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("trace", metavar="TRACE_ID", help="its first digits are enough; a task's `ref` also works")
    parser.add_argument("--tenant", help="needed where two tenants have that trace id")
    parser.add_argument("--full", action="store_true", help="also print the whole conversation")
    parser.add_argument("--no-content", action="store_true", help="leave content out, and so out of the audit log")
    options.add_db(parser)
    options.add_json(parser)


def run(args: argparse.Namespace) -> None:
    with options.store(args) as store:
        tasks = _tasks(store, args)
        spans = [span for task in tasks for span in task.spans] or store.outside_tasks(args.trace, args.tenant)
    if not spans:
        raise NotFound(f"no trace has the id {args.trace}")
    if args.json:
        options.print_json(as_trace(tasks, spans))
        return
    for task in tasks:
        if len(tasks) > 1:
            print(f"task {task.summary.ref}")
        print(render([span.record for span in task.spans]), end="")
        if args.full:
            _print_conversation(task)
    if not tasks:
        print(render([span.record for span in spans]), end="")


def _tasks(store: Store, args: argparse.Namespace) -> list[Task]:
    found = store.matching(args.trace, args.tenant)
    if len(traces := {task.trace_id for task in found}) > 1:
        raise UserError(f"{len(traces)} trace ids start with {args.trace}; give more digits")
    if len(owners := sorted({task.owner for task in found})) > 1:
        raise UserError(f"that trace id is in the tenants {', '.join(owners)}; name one with --tenant")
    return [store.task(task.id) if args.no_content else store.view(task.id) for task in found]


def _print_conversation(task: Task) -> None:
    for message in task.conversation():
        print(f"{printable(message.role)}:")
        for part in message.parts:
            text = part["content"] if isinstance(part.get("content"), str) else options.as_json(part, indent=False)
            print("\n".join(f"    {printable(line)}" for line in text.split("\n")))
