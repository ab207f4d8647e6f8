"""A real PostgreSQL server of the tests' own, on a free loopback port."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

PASSWORD = "s3cret-of-the-tests"


class Postgres:
    def __init__(self, programs, folder):
        self._programs, self.folder, self._numbers = programs, folder, itertools.count()
        self._databases = []
        # The server refuses to run as root.
        self._account = {"user": "nobody", "group": "nogroup", "extra_groups": []} if os.geteuid() == 0 else {}
        if self._account:
            shutil.chown(folder, "nobody")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        (folder / "password").write_text(PASSWORD)
        (folder / "password").chmod(0o644)
        self._run("initdb", "-N", "-U", "admin", "-A", "password", "--pwfile=password", "-E", "UTF8", "--no-locale")

    def _run(self, program, *words):
        command = [self._programs / program, "-D", self.folder / "data", *words]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **self._account)
        assert done.returncode == 0, done.stderr

    def start(self, options="-c fsync=off"):
        self._run("pg_ctl", "start", "-l", "log", "-o", f"-p {self.port} -h 127.0.0.1 -k '' {options}")

    def crash(self):
        self._run("pg_ctl", "stop", "-m", "immediate")

    def url(self, database, user="team", password=PASSWORD):
        return f"postgresql://{user}:{password}@127.0.0.1:{self.port}/{database}"

    def administer(self, sql):
        import psycopg

        with psycopg.connect(self.url("postgres", "admin"), autocommit=True) as connection:
            connection.execute(sql)

    def new_database(self):
        """Its owner has no other rights, as with a managed service, and its locale does not sort by bytes."""
        name = f"store_{next(self._numbers)}"
        self.administer(f"CREATE DATABASE {name} OWNER team TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en'")
        self._databases.append(name)
        return self.url(name)

    def drop_databases(self):
        while self._databases:
            self.administer(f"DROP DATABASE {self._databases.pop()} WITH (FORCE)")


@contextmanager
def running_postgres():
    pytest.importorskip("psycopg")
    installed = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), *filter(None, [shutil.which("initdb")])]
    if not installed:
        (pytest.fail if os.environ.get("TEST_POSTGRES") else pytest.skip)("PostgreSQL's server is not installed")
    with tempfile.TemporaryDirectory(prefix="spanloom-postgres-") as folder:
        server = Postgres(Path(installed[-1]).resolve().parent, Path(folder))
        server.start()
        try:
            server.administer(f"CREATE ROLE team LOGIN PASSWORD '{PASSWORD}'")
            yield server
        finally:
            server.crash()
