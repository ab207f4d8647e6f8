import hashlib
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from support.launch import ROOT


@pytest.fixture(scope="session")
def packages():
    """Gives a cached folder, for PYTHONPATH, with packages that must stay out of the other tests' environment."""

    def folder(*pins):
        home = ROOT / "build" / "test-packages" / hashlib.sha256(repr((sys.version, pins)).encode()).hexdigest()[:12]
        if not home.exists():
            home.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=home.parent) as draft:
                target = Path(draft, "site")
                pip = [sys.executable, "-m", "pip", "install", "-q", "--disable-pip-version-check", "--no-deps"]
                subprocess.run([*pip, "--target", target, *pins], check=True)
                with suppress(OSError):  # another worker got there first
                    target.rename(home)
        return home

    return folder
