"""Calls into a child process: one line of JSON each way."""

import json
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

from benchmarks.overhead.contenders import BUILD, ROOT


class Child:
    def __init__(self, name: str, python: list[str], module: str, env: Mapping[str, str]) -> None:
        self.name = name
        self.log = BUILD / f"{name}.log"
        command = [*python, "-m", f"benchmarks.overhead.{module}"]
        with self.log.open("w") as log:
            self._process = subprocess.Popen(
                command, cwd=ROOT, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True
            )

    def call(self, method: str, *arguments: Any) -> Any:
        assert self._process.stdin and self._process.stdout
        print(json.dumps([method, *arguments]), file=self._process.stdin, flush=True)
        if not (line := self._process.stdout.readline()):
            raise SystemExit(f"{self.name} stopped. The end of {self.log}:\n{self.log.read_text()[-3000:]}")
        return json.loads(line)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()


def serve(target: object) -> None:
    """Answer the parent's calls with the methods of `target`."""
    answers, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(target, method)(*arguments)), file=answers, flush=True)
