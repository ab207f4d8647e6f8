"""What of a model's request is kept for the gate's thread to measure."""

from spanloom.core.frozen import dumps
from spanloom.core.prompts import PromptView, SentHistory
from spanloom.instrumentation.messages import Prompt
from spanloom.instrumentation.tasks.task import Task

_MESSAGE_BYTES = 1024  # a guess, for a framework's messages, which its own state holds too
_LONG_HISTORY = 8  # messages
_LEEWAY = 128  # bytes: a cache marker moves from one message to another


def view_of(prompt: Prompt, version: str | None, task: Task | None) -> PromptView:
    """Of a long history that only grows, just the new messages: keeping all costs a 50-turn loop 100 µs a turn."""
    messages, (role, parts), size = prompt.messages, prompt.dialect, prompt.size
    history, omitted = None, 0
    if task is not None and size and len(messages) >= _LONG_HISTORY:
        first = 0
        while first < len(messages) - 1 and role(messages[first]) in ("system", "developer"):
            first += 1
        opening = hash(dumps(messages[first]))
        if (history := task.history) is not None and history.opening == opening and _extends(prompt, history):
            messages, omitted = [*messages[:first], *messages[history.length :]], history.length - first
            size = min(size, size - history.size + _MESSAGE_BYTES * (first + len(prompt.tools or ())))
        else:
            history = task.history = SentHistory(opening)
        history.length, history.size, history.last = len(prompt.messages), prompt.size, hash(dumps(messages[-1]))
    texts = [text for found in task.retrievals for text in found.texts()] if task and task.retrievals else ()
    size = size or _MESSAGE_BYTES * len(messages)
    kept, continues = list(messages), bool(prompt.previous)  # a copy, as the application may add to its own list
    return PromptView(kept, role, parts, prompt.tools, prompt.system, continues, version, texts, size, history, omitted)


def _extends(prompt: Prompt, history: SentHistory) -> bool:
    """False if old messages were dropped or shortened, since the body then grows by less than the new ones."""
    new = prompt.messages[history.length :]
    if not new or prompt.size - history.size < len(dumps(new)) - _LEEWAY:
        return False
    return hash(dumps(prompt.messages[history.length - 1])) == history.last
