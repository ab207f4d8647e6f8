import json
from types import SimpleNamespace

import pytest

from spanloom.cli import main
from spanloom.workbench.store.core import open_store
from support.workbench import serving


@pytest.fixture
def db(tmp_path):
    return tmp_path / "spanloom.db"


@pytest.fixture
def store(db):
    """A scope of every tenant, on a new file."""
    with open_store(db, actor="test", create=True) as scope:
        yield scope


@pytest.fixture
def client(db):
    """A client of a server on that file, without background jobs."""
    with serving(db) as client:
        yield client


@pytest.fixture
def cli(db, capsys):
    """Runs a command on that file. The result has `status`, `out`, `err` and, with --json, `json`."""

    def run(*words):
        capsys.readouterr()
        status = main([*map(str, words), "--db", str(db)])
        out, err = capsys.readouterr()
        return SimpleNamespace(
            status=status, out=out, err=err, json=json.loads(out) if "--json" in words and out else None
        )

    return run
