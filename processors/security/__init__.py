"""Security events: what providers blocked, secrets in prompts and suspected prompt injection."""

from spanloom.processors.security.stage import SecurityEvents

__all__ = ["SecurityEvents"]
