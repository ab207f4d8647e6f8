"""What an agent did with its tools, and how that differs from what was expected of it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from spanloom.core.frozen import dumps, parsed
from spanloom.policy.model import tool_key
from spanloom.processors import redaction
from spanloom.semconv import attributes as A
from spanloom.workbench.evaluation import reading, seals
from spanloom.workbench.evaluation.expectations import ExpectedCall
from spanloom.workbench.store.model import StoredSpan, Task

Effect = Literal["read", "write", "unknown"]
_READS = frozenset(
    """get find list search look lookup read fetch query retrieve describe show view count check calculate calculator
    compute think track""".split()  # noqa: SIM905
)
_WRITES = frozenset(
    """create add insert update modify change edit set put save write delete remove cancel send post submit issue refund
    return exchange transfer pay charge book reserve place approve reject close escalate clear reset purge drop mark
    subscribe unsubscribe enable disable grant revoke assign move rename upload publish""".split()  # noqa: SIM905
)
_NOUNS_TOO = frozenset(("list", "read", "query", "view", "count", "track", "check", "show"))
_PREPOSITIONS = frozenset(("as", "at", "by", "for", "from", "in", "into", "of", "on", "out", "to", "with"))
_ABSENT = object()


@lru_cache(maxsize=1024)
def effect_of(name: str, side_effect: bool | None = None) -> Effect:
    """As it was declared, or else by the first verb in its name. `get_or_create_user` writes.

    A read is checked least, so a name that may be something else, such as `run_query` or `check_in`, is not one.
    """
    if side_effect is not None:
        return "write" if side_effect else "read"
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower())
    verbs = [word for word in words if word in _READS or word in _WRITES]
    if not verbs:
        return "unknown"
    if verbs[0] in _WRITES or ({"and", "or"} & {*words} and _WRITES & {*verbs}):
        return "write"
    at = words.index(verbs[0])
    is_object = _PREPOSITIONS & {*words[:at]} or (0 < at == len(words) - 1 and verbs[0] in _NOUNS_TOO)
    return "unknown" if is_object or words[at : at + 2] in (["check", "in"], ["check", "out"]) else "read"


def effect_in(call: StoredSpan) -> Effect:
    declared = call.attributes.get(A.TOOL_SIDE_EFFECT)
    return effect_of(call.callee, declared if isinstance(declared, bool) else None)


@dataclass(slots=True)
class WitnessedTask(Task):
    """A run in this very process, of which more is known than its redacted spans say. None of it is kept."""

    answer: str | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)  # by the call's fingerprint
    told: str = ""  # what the user said
    may_reread: bool = True


class ToolUse(NamedTuple):
    name: str
    arguments: Any  # None if they are not known
    fingerprint: str | None = None
    succeeded: bool = True
    told: str = ""


def uses_in(task: Task) -> list[ToolUse]:
    known, told = (task.arguments, task.told) if isinstance(task, WitnessedTask) else ({}, "")
    uses = []
    for call in task.of("tool_call"):
        mark = call.text(A.FINGERPRINT)
        shown = None if reading.is_cut(call, A.TOOL_ARGUMENTS) else parsed(call.text(A.TOOL_ARGUMENTS))
        uses.append(ToolUse(call.callee, known.get(mark or "", shown), mark, call.status == "success", told))
    return uses


def is_named(action: ExpectedCall, use: ToolUse) -> bool:
    return tool_key(action.name) == tool_key(use.name)


def fits(action: ExpectedCall, use: ToolUse) -> bool | None:
    """None if redaction, or a want of content, hides whether it does."""
    if not is_named(action, use):
        return False
    if not action.arguments:
        return True
    if use.arguments is None:
        return None
    found = [certain for _, certain in _mismatches(action, use)]
    return not any(found) and (None if found else True)


def difference(action: ExpectedCall, use: ToolUse) -> str:
    """Of each argument that is not as expected, both values. They are redacted, and sealed to show that they differ."""
    names = list(dict.fromkeys(name for name, _ in _mismatches(action, use)))
    given = seals.sealed_data(use.arguments if isinstance(use.arguments, dict) else {})
    wanted = seals.sealed_data(dict(action.arguments))
    return ", ".join(
        f"{name} is {_short(given[name]) if name in given else 'missing'}, not {_short(wanted.get(name))}"
        for name in names
    )


def shown(name: str, arguments: Any) -> str:
    """A call, redacted, for a report."""
    return f"{name}({redaction.current().json(arguments)[:300] if arguments else ''})"


def _short(value: Any) -> str:
    text = dumps(value).decode()
    return text if len(text) <= 200 else text[:200] + "…"


def _mismatches(action: ExpectedCall, use: ToolUse) -> Iterator[tuple[str, bool]]:
    """The name of each argument that differs or may, and whether it is certain to."""
    given = use.arguments if isinstance(use.arguments, dict) else {}

    def compare(wanted: Any, value: Any, name: str) -> Iterator[bool]:
        if isinstance(wanted, dict) and isinstance(value, dict):
            for key in wanted:
                yield from compare(wanted[key], value.get(key, _ABSENT), key)
        elif isinstance(wanted, list) and isinstance(value, list) and len(wanted) == len(value):
            for pair in zip(wanted, value, strict=True):
                yield from compare(*pair, name)
        elif value is _ABSENT:
            yield from [True] * (wanted is not None)
        elif not is_same(wanted, value, name):
            yield not (isinstance(value, str) and seals.MARKER.search(value) and is_private(wanted, name))

    def is_private(wanted: Any, name: str) -> bool:
        return bool(seals.MARKER.search(redaction.current().json({name: wanted})))

    def is_same(wanted: Any, value: Any, name: str) -> bool:
        if wanted == value:
            return isinstance(wanted, bool) == isinstance(value, bool)
        if (is_sealed := seals.is_sealed_in(wanted, value)) is not None:
            return is_sealed
        if not seals.may_hide(wanted, value):
            return False
        if not seals.MARKER.search(str(wanted)):
            return True
        # A marker from a recording stands for one value, which the call's fingerprint can vouch for.
        # So can the user's words: an address is redacted under its key, though it may have been left in a sentence.
        if action.recorded:
            is_told = len(str(value)) > 3 and str(value) in use.told
            return action.recorded == use.fingerprint or (is_told and is_private(value, name))
        return bool(parsed(redaction.current().json({name: value})) == {name: wanted})

    for name, wanted in action.arguments.items():
        yield from ((name, certain) for certain in compare(wanted, given.get(name, _ABSENT), name))


def assigned(actions: list[ExpectedCall], uses: list[ToolUse]) -> dict[int, int]:
    """For as many actions as can have one, the place of a call of its own that succeeded (Kuhn's matching)."""
    options = [[at for at, use in enumerate(uses) if use.succeeded and fits(action, use)] for action in actions]
    owners: dict[int, int] = {}

    def place(action: int, tried: set[int]) -> bool:
        for at in sorted(options[action], key=owners.__contains__):
            if at not in tried:
                tried.add(at)
                if at not in owners or place(owners[at], tried):
                    owners[at] = action
                    return True
        return False

    for action in range(len(actions)):
        place(action, set())
    return {action: at for at, action in owners.items()}


def are_in_order(actions: list[ExpectedCall], uses: list[ToolUse]) -> bool:
    rest = iter(uses)
    return all(any(use.succeeded and fits(action, use) for use in rest) for action in actions)
