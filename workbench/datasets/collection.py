"""The datasets in the store. Each belongs to one tenant."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from spanloom.core.errors import UserError
from spanloom.core.frozen import parsed
from spanloom.processors import redaction
from spanloom.workbench.datasets.cases import Case
from spanloom.workbench.datasets.extraction import actions_of, case_of, withheld
from spanloom.workbench.evaluation.expectations import Expected
from spanloom.workbench.store.connection import StoreError
from spanloom.workbench.store.core import NotFound, Store
from spanloom.workbench.store.model import Conversation, Summary, Task
from spanloom.workbench.store.queries import cases, conversations, gate_runs, reviews
from spanloom.workbench.store.queries.cases import Dataset
from spanloom.workbench.store.search import Filter
from spanloom.workbench.store.times import counted

_MAX_TURNS = 100
_RESULTS = {"pass": "success", "fail": "failure"}


class Collected(NamedTuple):
    added: list[Case]
    idle: int  # left out, since they called no tool and so would check nothing
    failures: list[str]


def check_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise UserError(f"{name!r} cannot name a dataset; use up to 100 letters, digits, dots, dashes and underscores")


def add(
    store: Store,
    name: str,
    summary: Summary,
    expected: Expected | None = None,
    results: Mapping[str, Any] | None = None,
    whole: bool | None = None,
) -> Case:
    """Add a task's case, or change it. With `whole`, it is the case of the conversation that the task opens.

    `expected` is added to what the case has. `results` stand in for those that were withheld, by tool.
    """
    check_name(name)
    with store.transaction():
        case = _made(store, name, summary, _Tasks(store), whole, expected, results)
        _save(store, name, summary, case)
    return case


def collect(
    store: Store, name: str, wanted: Filter, by_turn: bool, results: Mapping[str, Any], reads: Sequence[str] = ()
) -> Collected:
    """Add each conversation that was judged good, and each such task that is in none. `reads` change nothing."""
    check_name(name)
    wanted = replace(wanted, result="success")
    groups = [conversations.tasks_of(store, each) for each in reversed(conversations.find(store, wanted, limit=-1))]
    groups += [[task] for task in reversed(store.find(wanted, limit=-1)) if task.session is None]
    added, idle, failures = [], 0, []
    for group in groups:
        tasks = _Tasks(store)
        for summary in group if by_turn else group[:1]:
            try:
                with store.transaction():
                    whole = not by_turn and summary.session is not None
                    case = _made(store, name, summary, tasks, whole, reads=reads)
                    lacking = {call["name"] for call in withheld(case.recorded)}
                    _supply(case, {tool: results[tool] for tool in lacking & results.keys()}, None)
                    if case.expected.has_check:
                        _save(store, name, summary, case)
                        added.append(case)
                    else:
                        idle += 1
            except StoreError:
                raise
            except UserError as error:
                failures.append(str(error))
    return Collected(added, idle, failures)


class _Tasks(dict[int, Task]):
    """Each is read, and audited, once."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def __missing__(self, key: int) -> Task:
        return self.setdefault(key, self._store.view(key, "export"))


def _made(
    store: Store,
    name: str,
    summary: Summary,
    read: _Tasks,
    whole: bool | None,
    more: Expected | None = None,
    results: Mapping[str, Any] | None = None,
    reads: Sequence[str] = (),
) -> Case:
    row = cases.of_task(store, summary.id).get(name)
    earlier = Case.parse(row.line) if row else None
    if whole is None:
        whole = bool(earlier and earlier.source.get("conversation"))
    task, conversation = read[summary.id], conversations.of_task(store, summary)
    ids = [each.id for each in conversations.tasks_of(store, conversation)] if conversation else [summary.id]
    at = ids.index(summary.id)
    if whole and len(ids) > _MAX_TURNS:
        raise UserError(f"the conversation of {summary.trace_id} has over {_MAX_TURNS} tasks; add those that matter")
    own = [read[key] for key in ids[at:]] if whole else [task]
    before, after = ids[max(at - _MAX_TURNS, 0) : at], ids[at + len(own) :][:_MAX_TURNS]

    revisions = {each.revision: each for each, _ in reviews.history(store, summary.id)}
    review = revisions.get(max(revisions, default=0))
    is_good = _is_good(store, task.summary, whole)

    read_before = earlier.source.get("reads", ()) if earlier else ()
    reads = sorted({*read_before, *reads})

    def given(good: bool, by: reviews.Revision | None, reads: Sequence[str]) -> Expected:
        written = Expected.declared_in(task) | Expected.parse(parsed(by and by.expected) or {})
        return (actions_of(own, reads) if good else Expected()).plus(written.sealed())

    expected = given(is_good, review, reads)
    if earlier and row and whole == bool(earlier.source.get("conversation")):
        # What a person added to the case, or took out, stays so. What its review and verdict gave follows them.
        then = given(bool(earlier.source.get("good")), revisions.get(row.revision or len(revisions) - 1), read_before)
        expected = earlier.expected.minus(then.minus(expected)).plus(expected.minus(then))
    source: dict[str, Any] = {"label": review.label, "failure_mode": review.failure_mode} if review else {}
    source |= {"good": is_good or None, "conversation": whole or None, "reads": reads or None}
    case = case_of(own, source, [read[key] for key in before], [read[key] for key in after])
    labels: dict[str, Any] = {"tags": earlier.tags, "metadata": earlier.metadata} if earlier else {}
    case = replace(case, expected=expected.plus((more or Expected()).sealed()), **labels)
    _supply(case, results or {}, earlier)
    return case


def _is_good(store: Store, summary: Summary, whole: bool) -> bool:
    review, conversation = reviews.standing(store, summary.id), conversations.of_task(store, summary)
    result = None if whole else (review and _RESULTS[review.label]) or summary.result
    return (result or (conversation and conversation.result)) == "success"


def is_no_longer_good(store: Store, row: cases.Row) -> bool:
    """Whether it expects the actions of work that feedback has since found wanting."""
    source = parsed(row.line).get("source", {})
    summary = store.summary(row.task) if row.task is not None and source.get("good") else None
    return summary is not None and not _is_good(store, summary, bool(source.get("conversation")))


def follow_verdict(store: Store, conversation: Conversation) -> None:
    """Make again those of its cases that were made under another verdict."""
    for summary in conversations.tasks_of(store, conversation):
        for name, case in cases_of(store, summary).items():
            if bool(case.source.get("good")) != _is_good(store, summary, bool(case.source.get("conversation"))):
                add(store, name, summary)


def _save(store: Store, name: str, summary: Summary, case: Case) -> None:
    Case.parse(line := case.line())  # what could not be read back is not stored
    review = reviews.standing(store, summary.id)
    cases.save(store, name, summary.id, line, review.revision if review else None)


def cases_of(store: Store, summary: Summary) -> dict[str, Case]:
    """A task's cases, by dataset."""
    return {name: Case.parse(row.line) for name, row in cases.of_task(store, summary.id).items()}


def _supply(case: Case, results: Mapping[str, Any], earlier: Case | None) -> None:
    """A stand-in is for a withheld result, or for any call of a tool that the task had and did not use."""
    called = {call["name"] for call in case.recorded.get("tools", ())}
    unused = {*case.source.get("tools", ()), *(each.name for each in case.expected.actions)} - called
    lacking = list(withheld(case.recorded))
    if unknown := results.keys() - unused - {call["name"] for call in lacking}:
        raise UserError(f"no result of {', '.join(sorted(unknown))} is missing from this case")
    supplied = earlier.recorded.get("tools", ()) if earlier else ()
    known = {call["name"]: call["result"] for call in supplied if "withheld" in call and "result" in call}
    known |= parsed(redaction.current().json(results))
    for call in lacking:
        if call["name"] in known:
            call["result"] = known[call["name"]]
    for name in sorted(unused & known.keys()):
        case.recorded.setdefault("tools", []).append({"name": name, "withheld": "not called", "result": known[name]})


def add_imported(store: Store, name: str, imported: list[Case], tenant: str | None) -> None:
    """Redacted cases, all or nothing. One with the id of one that is there takes its place."""
    check_name(name)
    with store.transaction():
        rows = cases.rows(store, Dataset(name, store.owner(tenant), 0, 0))
        of_tasks = {id_in(row): row for row in rows if row.task is not None}
        lines = {case.id: case.line() for case in imported}
        for key in lines.keys() & of_tasks.keys():
            cases.save(store, name, of_tasks[key].task or 0, lines.pop(key), of_tasks[key].revision)
        cases.save_imported(store, name, tenant, lines)


def set_expected(store: Store, dataset: Dataset, row: cases.Row, expected: Expected) -> None:
    case = replace(Case.parse(row.line), expected=expected.sealed())
    if row.task is None:
        cases.save_imported(store, dataset.name, dataset.tenant, {case.id: case.line()})
    else:
        cases.save(store, dataset.name, row.task, case.line(), row.revision)


def id_in(row: cases.Row) -> str:
    return str(parsed(row.line)["id"])


def case_row(store: Store, dataset: Dataset, key: str) -> cases.Row:
    if not (row := next((row for row in cases.rows(store, dataset) if id_in(row) == key), None)):
        raise NotFound(f"{dataset.name} has no case {key}")
    return row


def remove(store: Store, name: str, key: str, tenant: str | None = None) -> None:
    """By the id of a case, or of its trace."""
    with store.transaction():
        is_trace = re.fullmatch(r"[\da-fA-F]{1,32}(\.\d+)?", key.strip())
        tasks = store.matching(key, tenant) if is_trace else []
        dataset = find(store, name, tasks[0].owner if len(tasks) == 1 else tenant)
        rows = cases.rows(store, dataset)
        row = next((row for row in rows if id_in(row) == key), None)
        task = row.task if row else store.locate(key, tenant).id if tasks else None
        if not cases.remove(store, name, dataset.tenant, task, key):
            raise NotFound(f"{key} is not in a dataset called {name}")
        for gone in [row] if row else [each for each in rows if each.task == task]:
            gate_runs.forget_case(store, dataset, id_in(gone))


def listing(store: Store) -> list[Dataset]:
    return cases.datasets(store)


def find(store: Store, name: str, tenant: str | None = None) -> Dataset:
    known = [each for each in listing(store) if tenant in (None, each.tenant)]
    found = [each for each in known if each.name == name]
    if not found:
        others = f"; there is {', '.join(sorted({each.name for each in known}))}" if known else ""
        raise NotFound(f"no dataset is called {name}{others}")
    if len(found) > 1:
        raise UserError(f"{name} is in the tenants {', '.join(each.tenant for each in found)}; name one with --tenant")
    return found[0]


def export(store: Store, dataset: Dataset) -> list[str]:
    """The cases in the order in which they were added, so that a new one is a new last line."""
    lines = [row.line for row in cases.rows(store, dataset)]
    store.audit("export", f"{counted(len(lines), 'case')} of the dataset {dataset.name}", dataset.tenant)
    return lines
