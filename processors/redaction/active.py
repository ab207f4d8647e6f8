"""The redactor of this process: the policy's redaction section, and what code has added to it."""

import os
import re
from dataclasses import replace

import re2

from spanloom import policy
from spanloom.core.errors import UserError
from spanloom.policy.rules import check_rule_name, compile_pattern
from spanloom.processors.redaction.custom import TextFunction
from spanloom.processors.redaction.redactor import Redactor

_rules: list[tuple[str, str]] = []
_allowed: list[str] = []
_allowed_patterns: list[str] = []
_functions: list[TextFunction] = []
_built: tuple[policy.Redaction, int, Redactor] | None = None
_watched: tuple[str, ...] = ()
_changes = 0


def current() -> Redactor:
    """A new object whenever the rules change, so callers may cache by its identity."""
    global _built
    section, built, changes = policy.current().redaction, _built, _changes
    if built and built[0] is section and built[1] == changes:
        return built[2]
    if built and built[:2] == (section, changes):  # the file changed elsewhere
        redactor = built[2]
    else:
        config = replace(
            section,
            rules=(*section.rules, *_rules),
            allow=(*section.allow, *_allowed),
            allow_patterns=(*section.allow_patterns, *_allowed_patterns),
        )
        redactor = Redactor(config, tuple(_functions), _watched)
    _built = section, changes, redactor
    return redactor


def _source(pattern: str | re.Pattern[str]) -> str:
    if isinstance(pattern, re.Pattern):
        flags = "".join(
            letter for letter, flag in {"i": re.I, "m": re.M, "s": re.S, "x": re.X}.items() if pattern.flags & flag
        )
        pattern = f"(?{flags}){pattern.pattern}" if flags else pattern.pattern
    compile_pattern(pattern)
    return pattern


def _changed() -> None:
    global _changes
    _changes += 1


def add_rule(name: str, pattern: str | re.Pattern[str]) -> None:
    """Replace matches of an RE2 pattern, or only its group named `value`, with `[REDACTED:name]`."""
    check_rule_name(name)
    if (rule := (name, _source(pattern))) not in _rules:
        _rules.append(rule)
        _changed()


def allow(*values: str | re.Pattern[str]) -> None:
    """Leave these values whole. A compiled pattern allows every value that it matches in full."""
    for value in values:
        known, entry = (_allowed, value) if isinstance(value, str) else (_allowed_patterns, _source(value))
        if entry not in known:
            known.append(entry)
            _changed()


def add_redactor(function: TextFunction) -> TextFunction:
    """Pass every string through `function` after the rules. If it raises, the text is dropped."""
    if not callable(function):
        raise UserError("add_redactor takes a function from text to text")
    if function not in _functions:
        _functions.append(function)
        _changed()
    return function


def watch_for(patterns: tuple[str, ...]) -> None:
    """Have the scanner's one pass look for these too. The security scan asks it about them."""
    global _watched
    if patterns != _watched:
        _watched = patterns
        _changed()


def reset() -> None:
    """Forget what was added in code."""
    for added in (_rules, _allowed, _allowed_patterns, _functions):
        added.clear()
    _changed()


def _after_fork() -> None:
    # Another thread may have been inside RE2, holding a lock that nobody in the child will release.
    re2.purge()
    _changed()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
