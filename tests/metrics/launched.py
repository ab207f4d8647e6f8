import os
import subprocess
import sys
import tempfile
from pathlib import Path

from support.launch import launch


def run(app, receiver, *, launcher=True, faults=False, **env):
    """Run a script that exports to the receiver. Unless `faults` are expected, Spanloom must contain none."""
    env = receiver.env | env
    if not launcher:
        command = [sys.executable, "-c", app]
        return subprocess.run(command, env=os.environ | env, capture_output=True, text=True, timeout=120, check=True)
    with tempfile.TemporaryDirectory() as folder:
        done = launch(Path(folder), app, env=env, check=not faults)
    assert done.returncode == 0, done.stderr
    return done
