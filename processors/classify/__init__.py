"""Brings spans that others emit under the span contract: a type, our attribute names, and content held apart."""

from spanloom.processors.classify.ancestry import note_start
from spanloom.processors.classify.kinds import is_agent_span
from spanloom.processors.classify.stage import Classify

__all__ = ["Classify", "is_agent_span", "note_start"]
