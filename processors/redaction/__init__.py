"""Removes personal data and secrets from everything that leaves the process."""

from spanloom.processors.redaction.active import (
    add_redactor,
    add_rule,
    after_fork,
    allow,
    current,
    prepare,
    reset,
    watch_for,
)
from spanloom.processors.redaction.redactor import Redacted, Redactor
from spanloom.processors.redaction.stage import Redact

__all__ = [
    "Redact",
    "Redacted",
    "Redactor",
    "add_redactor",
    "add_rule",
    "after_fork",
    "allow",
    "current",
    "prepare",
    "reset",
    "watch_for",
]
