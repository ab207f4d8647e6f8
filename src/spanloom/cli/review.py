"""`spanloom review`: lists and labels the tasks that need a person."""

import argparse

from spanloom.cli import dataset, options, risks
from spanloom.core.errors import UserError
from spanloom.core.terminal import printable
from spanloom.semconv.types import FAILURE_MODES
from spanloom.workbench.evaluation import forwarding
from spanloom.workbench.listings import About, about
from spanloom.workbench.review import labels, queue
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.queries import conversations
from spanloom.workbench.store.times import format_time


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_db(parser)
    actions = parser.add_subparsers(dest="action", required=True)
    listing = actions.add_parser("list", help="list failed, low-scored, flagged and risky tasks, the riskiest first")
    listing.add_argument("--reviewed", action="store_true", help="list those that were reviewed instead")
    listing.add_argument("--limit", type=options.whole_number, metavar="N", help="default: all")
    options.add_content(listing)
    options.add_json(listing)
    options.add_filters(listing)
    label = actions.add_parser("label", help="give a task or a conversation its verdict")
    label.add_argument("--session", action="store_true", help="the id is that of a whole conversation")
    label.add_argument("trace", metavar="ID", help="a trace id, or with --session a session id")
    label.add_argument("label", type=str.lower, choices=labels.LABELS)
    label.add_argument("--mode", choices=FAILURE_MODES, help="the failure mode")
    label.add_argument("--dataset", metavar="NAME", help="also add the task to this dataset")
    label.add_argument("--replace", type=options.whole_number, default=0, metavar="REVISION", help="an earlier review")
    label.add_argument("--tenant", help="where several tenants have this id")
    dataset.add_expectations(label)
    for action in (listing, label):
        options.add_db(action)


def run(args: argparse.Namespace) -> None:
    with options.store(args) as store:
        (_list if args.action == "list" else _label_conversation if args.session else _label)(store, args)


def _list(store: Store, args: argparse.Namespace) -> None:
    notes = [] if args.reviewed else risks.refreshed(store)
    found = queue.entries(store, options.wanted(args), args.reviewed, args.limit or -1)
    options.audit_listing(store, args, [entry.summary for entry in found])
    if args.json:
        options.print_json([entry.as_row() for entry in found])
    elif not found:
        options.note("No task has been reviewed." if args.reviewed else "No task waits for review.")
    else:
        abouts = about(store, [entry.summary for entry in found], args.content)
        lines = [_line(entry, abouts[entry.summary.id]) for entry in found]
        options.print_table(("trace", "started", "about", "session", "version", "risk", "why"), lines, limit=120)
        for note in notes:
            options.note(note)


def _line(entry: queue.Entry, subject: About) -> tuple[object, ...]:
    task, review = entry.summary, entry.review
    reasons = ", ".join(entry.reasons + entry.risk_reasons)
    why = "{label}, by {reviewer} (revision {revision})".format(**review) if review else reasons
    risk = None if entry.risk is None else f"{entry.risk:.2f}"
    return task.trace_id, format_time(task.start_ns), subject.text, task.session, task.prompt_version, risk, why


def _label_conversation(store: Store, args: argparse.Namespace) -> None:
    if args.mode or args.dataset or args.replace or dataset.expectations(args).as_json():
        raise UserError("a conversation takes only a label; give a mode, a dataset or expectations to one of its tasks")
    with store.transaction():
        conversation = conversations.locate(store, args.trace, args.tenant)
        labels.save_conversation(store, conversation, args.label)
    print(f"Labelled the conversation {printable(conversation.session)} as {args.label}.")


def _label(store: Store, args: argparse.Namespace) -> None:
    task = store.locate(args.trace, args.tenant)
    review = labels.Review(args.label, args.mode, dataset.expectations(args), revision=args.replace)
    try:
        case = labels.save(store, task, review, args.dataset)
    except labels.Conflict as conflict:
        raise UserError(
            f"{conflict}; to replace that, add --replace {labels.current(store, task.id).revision}"
        ) from None
    print(f"Labelled {task.trace_id} as {args.label}." + (f" Case {case.id} is in {args.dataset}." if case else ""))
    if case:
        dataset.note_gaps(case, args.dataset)
    forwarding.flush()
