"""Brings spans that others emit under the span contract: a type, our attribute names, and content held apart."""

from spanloom.processors.classify.kinds import is_agent_span
from spanloom.processors.classify.places import covered, note_start
from spanloom.processors.classify.stage import Classify

__all__ = ["Classify", "covered", "is_agent_span", "note_start"]
