"""The object that an application hands to a run as its `context`."""

from typing import Any
from uuid import UUID

from spanloom.core.recorder import Ids
from spanloom.instrumentation import driver


def ids_in_runtime(context: Any) -> Ids:
    """The correlation ids among the fields of a dict, dataclass or model. No property of it is run."""
    fields = context if isinstance(context, dict) else getattr(context, "__dict__", None)
    if not fields:
        return {}
    return driver.correlation_ids(
        {name: value for name, value in fields.items() if isinstance(value, str | int | UUID)}
    )
