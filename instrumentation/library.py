"""A row in the table of traced libraries."""

from typing import NamedTuple


class Library(NamedTuple):
    name: str  # of its adapter, and in OTEL_PYTHON_DISABLED_INSTRUMENTATIONS
    distribution: str
    module: str  # the import that triggers the patch
    rivals: tuple[str, ...] = ()  # other vendors' entry points for it, which the distro skips
    in_parts: bool = False  # its modules load on demand and in any order, so its adapter watches for each itself
