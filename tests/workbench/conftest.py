import json
import os
from types import SimpleNamespace

import pytest

from spanloom.cli import main
from spanloom.workbench.store.database import open_store
from support.postgres import running_postgres
from support.workbench import serving


@pytest.fixture(scope="session")
def postgres_server():
    with running_postgres() as server:
        yield server


@pytest.fixture
def postgres(postgres_server):
    yield postgres_server
    postgres_server.drop_databases()


@pytest.fixture
def new_db(request, tmp_path):
    """Gives the address of an empty store: a file, or with TEST_POSTGRES=1 a database."""
    if os.environ.get("TEST_POSTGRES"):
        return lambda name: request.getfixturevalue("postgres").new_database()
    return lambda name: tmp_path / f"{name}.db"


@pytest.fixture
def db(new_db):
    return new_db("spanloom")


@pytest.fixture
def store(db):
    """Every tenant's rows of a new store."""
    with open_store(db, actor="test", create=True) as scope:
        yield scope


@pytest.fixture
def client(db):
    """A client of a server on that store, without background jobs."""
    with serving(db) as client:
        yield client


@pytest.fixture
def cli(db, capsys):
    """Runs a command on that store. The result has `status`, `out`, `err` and, with --json, `json`."""

    def run(*words):
        capsys.readouterr()
        status = main([*map(str, words), "--db", str(db)])
        out, err = capsys.readouterr()
        return SimpleNamespace(
            status=status, out=out, err=err, json=json.loads(out) if "--json" in words and out else None
        )

    return run
