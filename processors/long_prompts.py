"""Fits a prompt into the size limit by leaving out its oldest turns, so that the others stay whole."""

from bisect import bisect_right
from itertools import accumulate, takewhile

from spanloom.core.frozen import EncodedText, dumps, parsed, utf8


def without_oldest(prompt: str, limit: int) -> tuple[str, int]:
    """The text, and how many messages it has lost.

    The system prompt, the last question and the last step always stay, so it may still be too long.
    """
    if len(prompt) <= limit // 4 or len(utf8(prompt)) <= limit or type(messages := parsed(prompt)) is not list:
        return prompt, 0
    roles = [each.get("role") if type(each) is dict else None for each in messages]
    first = sum(1 for _ in takewhile(("system", "developer").__contains__, roles))
    starts = [at for at in range(first, len(roles)) if at == first or _opens_step(roles[at - 1], roles[at])]
    if len(starts) < 2:
        return prompt, 0
    question = next(([at] for at in reversed(starts) if roles[at] == "user"), [])
    if question and question[0] > first and roles[question[0] - 1] == "user":
        question.insert(0, question[0] - 1)  # the document that it asks about
    items = [dumps(each) for each in messages]
    room = limit - 1 - sum(len(items[at]) + 1 for at in (*range(first), *question))
    sizes = (0 if at in question else len(items[at]) + 1 for at in reversed(range(first, len(items))))
    oldest = len(items) - bisect_right(list(accumulate(sizes)), room)
    start = next((at for at in starts if at >= oldest), starts[-1])
    kept = [*items[:first], *[items[at] for at in question if at < start], *items[start:]]
    return EncodedText.of(b"[%b]" % b",".join(kept)), len(items) - len(kept)


def _opens_step(before: object, role: object) -> bool:
    """Parallel calls may be a message each. They stay together, with their results and any reminder after those."""
    return role not in ("tool", "system", "developer") and (before, role) != ("assistant", "assistant")
