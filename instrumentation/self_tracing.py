"""The frameworks that have spans of their own. Their adapters switch those on, or supply what they lack."""

from spanloom.instrumentation.library import Library

SELF_TRACING: tuple[Library, ...] = ()
