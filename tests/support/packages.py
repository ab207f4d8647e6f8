"""Installs packages into folders of their own, for PYTHONPATH."""

import hashlib
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from support.launch import ROOT


def install(target, *requirements):
    pip = [sys.executable, "-m", "pip", "install", "-q", "--disable-pip-version-check", "--no-deps"]
    subprocess.run([*pip, "--target", target, *requirements], check=True)
    return target


def cached(*pins):
    home = ROOT / "build" / "test-packages" / hashlib.sha256(repr((sys.version, pins)).encode()).hexdigest()[:12]
    if not home.exists():
        home.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home.parent) as draft:
            target = install(Path(draft, "site"), *pins)
            with suppress(OSError):  # another worker got there first
                target.rename(home)
    return home
