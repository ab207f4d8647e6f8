"""What a store holds, read without its own queries."""

import subprocess
import sys
from pathlib import Path

from spanloom.workbench.store import pieces
from spanloom.workbench.store.database import open_store
from spanloom.workbench.store.tables import TABLES


def rows_of(store, owner=None):
    """By table. With an owner, only that tenant's."""
    where = " WHERE owner = :owner" if owner else ""
    names = [name for name, table in TABLES.items() if table.owned or not owner]
    return {
        name: sorted(store.connection.rows(f"SELECT * FROM {name}{where}", owner=owner), key=repr) for name in names
    }


def bodies(store):
    """Each piece of content, with its compressed form."""
    return {pieces.expanded(body): body for (body,) in store.connection.rows("SELECT body FROM pieces")}


def stored_bytes(db):
    """Every byte of a file and its log, or every row of a database; and then the pieces, expanded."""
    with open_store(db) as store:
        held = b"\n".join(part for pair in bodies(store).items() for part in pair)
        if not isinstance(db, Path):
            return repr((rows_of(store), store.connection.rows("SELECT * FROM words"))).encode() + held
    # Another process reads it, since closing the file in this one would drop SQLite's locks.
    dump = "import sys; [sys.stdout.buffer.write(open(name, 'rb').read()) for name in sys.argv[1:]]"
    return subprocess.check_output([sys.executable, "-S", "-c", dump, *db.parent.glob(f"{db.name}*")]) + held
