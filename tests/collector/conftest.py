from contextlib import ExitStack
from itertools import count

import pytest
from collector.programs import Collector

from support.receiver import Receiver


@pytest.fixture
def start(tmp_path):
    """Starts a program in a folder of its own, and ends it with the test."""
    numbers = count()
    with ExitStack() as running:
        yield lambda program, *args, **env: running.enter_context(program(tmp_path / str(next(numbers)), *args, **env))


@pytest.fixture
def new_receiver():
    with ExitStack() as running:
        yield lambda **options: running.enter_context(Receiver(**options))


@pytest.fixture
def pipe(start, new_receiver):
    """A Collector with these further files and variables, and the backend behind it."""

    def make(*files, **env):
        backend = new_receiver()
        return start(Collector, "backends/otlp.yaml", *files, SPANLOOM_OTLP_ENDPOINT=backend.url, **env), backend

    return make
