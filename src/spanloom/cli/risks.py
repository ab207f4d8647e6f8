"""Risk, for the commands that list it."""

from spanloom.cli import options
from spanloom.workbench.analysis import risk
from spanloom.workbench.store.connection import StoreError
from spanloom.workbench.store.core import Store


def refreshed(store: Store) -> list[str]:
    """Brings the risks up to date where that can be done, and says how far they can be trusted."""
    try:
        risk.refresh(store)
    except ModuleNotFoundError as error:
        options.note(f"Risk is not worked out: {error.name} is missing; install the workbench extra.")
    except StoreError as error:
        options.note(f"Risk is not up to date: {error}")
    return risk.notes(store)
