"""Creates a store, or brings an older one to the current format. Either happens in one transaction, or not at all."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from spanloom.workbench.store import format_1
from spanloom.workbench.store.connection import Connection, StoreBusy, StoreError

FORMAT = 2
Progress = Callable[[str], None]


def format_of(db: Connection) -> int:
    if (found := db.format()) > FORMAT:
        raise StoreError(f"{db.name} has format {found}, and this Spanloom reads up to {FORMAT}; upgrade it")
    return found


def bring_up_to_date(db: Connection, create: bool, progress: Progress) -> None:
    if (found := format_of(db)) == FORMAT:
        return
    if not (found or create):
        raise StoreError(f"there is no store at {db.name}; name one with --db, or fill one with `serve` or `import`")
    try:
        with db.migrating():
            found = format_of(db)  # another process may have done it meanwhile
            if found == 1:
                progress(f"Migrating {db.name} to format {FORMAT}. If this is interrupted, the file stays as it was.")
                format_1.set_aside(db)
            if found < 2:
                _create(db)
            if found == 1:
                format_1.move(db, progress)
    except StoreError as error:
        if not found or isinstance(error, StoreBusy):
            raise
        advice = "migrating it needs free disk space of up to twice its size"
        raise StoreError(f"{error}; it is unchanged, in format {found}, and {advice}") from None
    if found == 1:
        with suppress(StoreError):  # it gives space back, and any later deletion does it again
            db.scrub()
        progress("Migrated.")


def _create(db: Connection) -> None:
    for name in ("2.sql", f"2-{db.engine}.sql"):
        db.define((Path(__file__).with_name("schema") / name).read_text("utf-8"))
    db.execute("INSERT INTO state (format, identity) VALUES (2, :identity)", identity=secrets.token_hex(6))
