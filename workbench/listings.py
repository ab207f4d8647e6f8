"""What a row of a list says about its task or conversation, for commands and pages alike."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from spanloom.workbench.evaluation.exchange import has_question, questions
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.model import Conversation, Summary
from spanloom.workbench.store.queries import conversations, openings
from spanloom.workbench.store.queries.conversations import Figures
from spanloom.workbench.store.times import counted, format_time

SESSION_COLUMNS = [
    *("session", "result", "judged_by", "risk", "reasons", "tenant", "user", "users", "start", "end", "tasks"),
    *("failed", "tokens", "cost", "unmetered_calls", "unpriced_calls", "first_task"),
]
_STEP = 100
_LONGEST = 160


class About(NamedTuple):
    text: str
    is_question: bool = False  # and so content


class Listed(NamedTuple):
    conversation: Conversation
    figures: Figures
    first: Summary
    about: About | None

    def as_row(self) -> dict[str, Any]:
        it = self.conversation
        more = {"start": format_time(it.start_ns), "end": format_time(it.end_ns), "first_task": self.first.ref}
        known = self.figures._asdict() | more
        row = {name: known[name] if name in known else getattr(it, name) for name in SESSION_COLUMNS}
        return row | ({"about": self.about.text} if self.about else {})


def about(store: Store, tasks: Sequence[Summary], content: bool = True) -> dict[int, About]:
    """By task: its question; or else the tools that it called, or its name. Questions are audited as one view."""
    found: dict[int, About] = {}
    viewed = Counter[str]()
    for step in (tasks[at : at + _STEP] for at in range(0, len(tasks), _STEP)):
        tools = openings.tools(store, [task.id for task in step])
        found |= {task.id: About(", ".join(tools.get(task.id, ())) or task.name) for task in step}
        for task in openings.with_content(store, step, has_question) if content else ():
            if text := " ".join(" ".join(questions(task))[: 4 * _LONGEST].split()):
                found[task.summary.id] = About(text if len(text) <= _LONGEST else f"{text[:_LONGEST]}…", True)
                viewed[task.summary.owner] += 1
    for owner, count in sorted(viewed.items()):
        store.audit("view", f"the questions of {counted(count, 'task')}", owner)
    return found


def listed_conversations(
    store: Store, found: Sequence[Conversation], described: bool = True, content: bool = True
) -> list[Listed]:
    figures = conversations.figures(store, found)
    firsts = {task.id: task for task in openings.summaries(store, [each.first for each in figures.values()])}
    abouts = about(store, list(firsts.values()), content) if described else {}
    # One may have been erased meanwhile.
    pairs = [(each, figures[each.key]) for each in found if each.key in figures and figures[each.key].first in firsts]
    return [Listed(each, of_it, firsts[of_it.first], abouts.get(of_it.first)) for each, of_it in pairs]
