"""The redactor of this process: the policy's redaction section, and what code has added to it."""

import re
from dataclasses import replace

import re2

from spanloom import policy, settings
from spanloom.core.errors import UserError
from spanloom.policy.rules import check_rule_name, compile_pattern
from spanloom.processors.redaction.custom import Extras, TextFunction
from spanloom.processors.redaction.loader import Loader
from spanloom.processors.redaction.redactor import Redactor


class _Active:
    def __init__(self) -> None:
        self.rules: list[tuple[str, str]] = []
        self.allowed: list[str] = []
        self.allowed_patterns: list[str] = []
        self.functions: list[TextFunction] = []
        self.watched: tuple[str, ...] = ()
        self.changes = 0
        self.loader = Loader()
        self._built: tuple[policy.Redaction, object, Redactor] | None = None

    def redactor(self) -> Redactor:
        """A new object whenever the rules change, so callers may cache by its identity."""
        section, built = policy.current().redaction, self._built
        loaded = self.loader.extras(section) if section.callable or section.presidio else _NO_EXTRAS
        state = self.changes, loaded
        if built and built[0] is section and built[1] == state:
            return built[2]
        if built and built[:2] == (section, state):  # the file changed elsewhere
            redactor = built[2]
        else:
            config = replace(
                section,
                rules=(*section.rules, *self.rules),
                allow=(*section.allow, *self.allowed),
                allow_patterns=(*section.allow_patterns, *self.allowed_patterns),
            )
            redactor = Redactor(config, loaded._replace(functions=(*self.functions, *loaded.functions)), self.watched)
        self._built = section, state, redactor
        return redactor


_NO_EXTRAS = Extras()
_active = _Active()
current = _active.redactor


def prepare(at_start: bool = False) -> None:
    """On the application's thread, load what the policy names. At start, its own modules may not be ready for that."""
    if settings.current().policy is not None:
        section = policy.current().redaction
        if section.callable or section.presidio:
            _active.loader.extras(replace(section, callable="") if at_start else section)


def _source(pattern: str | re.Pattern[str]) -> str:
    if isinstance(pattern, re.Pattern):
        flags = "".join(
            letter for letter, flag in {"i": re.I, "m": re.M, "s": re.S, "x": re.X}.items() if pattern.flags & flag
        )
        pattern = f"(?{flags}){pattern.pattern}" if flags else pattern.pattern
    compile_pattern(pattern)
    return pattern


def add_rule(name: str, pattern: str | re.Pattern[str]) -> None:
    """Replace matches of an RE2 pattern, or only its group named `value`, with `[REDACTED:name]`."""
    check_rule_name(name)
    if (rule := (name, _source(pattern))) not in _active.rules:
        _active.rules.append(rule)
        _active.changes += 1


def allow(*values: str | re.Pattern[str]) -> None:
    """Leave these values whole. A compiled pattern allows every value that it matches in full."""
    for value in values:
        known, entry = (
            (_active.allowed, value) if isinstance(value, str) else (_active.allowed_patterns, _source(value))
        )
        if entry not in known:
            known.append(entry)
            _active.changes += 1


def add_redactor(function: TextFunction) -> TextFunction:
    """Pass every string through `function` after the rules. If it raises, the text is dropped."""
    if not callable(function):
        raise UserError("add_redactor takes a function from text to text")
    if function not in _active.functions:
        _active.functions.append(function)
        _active.changes += 1
    return function


def watch_for(patterns: tuple[str, ...]) -> None:
    """Have the scanner's one pass look for these too. The security scan asks it about them."""
    if patterns != _active.watched:
        _active.watched = patterns
        _active.changes += 1


def reset() -> None:
    """Forget what was added in code."""
    for added in (_active.rules, _active.allowed, _active.allowed_patterns, _active.functions):
        added.clear()
    _active.changes += 1


def after_fork() -> None:
    """Another thread may have been inside RE2, holding a lock that nobody in the child will release."""
    re2.purge()
    _active.changes += 1
