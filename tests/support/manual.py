"""Reads the manual's examples, and follows a page's from top to bottom as its reader would, in one folder.

The line that opens a fenced block says what happens to it:

    python          runs under the launcher
    sh              runs; its exports last for the page. `spanloom serve` stays up, on a free port
    console         each `$ ` command runs, and must print the lines below it. `...` is any text, and numbers may differ
    ... status=1    the commands must exit with that status
    ... file=NAME   is saved under that name; a file called test_... is run by pytest
    ... skip=WHY    does not run here; test_docs.py lists the reasons that are allowed

`app.py` and `examples/` are there. TRACE_ID and SESSION_ID stand for those of the newest stored task.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from support.launch import ROOT

BIN = Path(sys.executable).parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
WORKBENCH = "http://127.0.0.1:4319"
APP = """
import spanloom

spanloom.agent("app")(lambda question: "It left today.")("Where is my order?")
"""


class Example(NamedTuple):
    language: str
    options: dict
    text: str


def examples(page, language=None):
    """`page` is a path from the root of the checkout."""
    found = re.findall(r"^```(\w+)(.*?)\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.S | re.M)
    every = [Example(kind, dict(word.split("=") for word in words.split()), text) for kind, words, text in found]
    return [each for each in every if language in (None, each.language)]


def shows(output, shown):
    """Whether the output has the lines that a page shows, in order. Only `...` leaves something out."""

    def alike(text):
        text = re.sub(r"[0-9a-f]{8,}|\d[\d.,]*", "0", text)
        return "\n".join(" ".join(line.split()) for line in text.splitlines())

    parts = [re.escape(alike(part).strip()) for part in shown.split("...")]
    return bool(re.match(".*?".join(parts), alike(output).strip(), re.S))


class Reader(ExitStack):
    def __init__(self, folder, env, addresses):
        """`addresses` maps those in the manual to the test's own servers."""
        super().__init__()
        self.folder, self.addresses = folder, dict(addresses)
        self.env = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", **env}
        (folder / "examples").symlink_to(ROOT / "examples")
        (folder / "app.py").write_text(APP)

    def follow(self, example):
        text, status = example.text, int(example.options.get("status", 0))
        if name := example.options.get("file"):
            (self.folder / name).write_text(text, "utf-8")
            if name.startswith("test_"):
                assert "1 passed" in self.run(f"pytest -q {name}")
        elif example.language == "python":
            (self.folder / "example.py").write_text(self._own(text), "utf-8")
            assert "spanloom:" not in self.run("opentelemetry-instrument python example.py")
        elif example.language == "sh" and text.endswith("spanloom serve\n"):
            self.serve(text)
        elif example.language == "sh":
            self.run(text, status)
        elif example.language == "console":
            for command, shown in re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", text, re.M):
                output = self.run(command, status)
                assert shows(output, shown), f"{command}\n{output}"

    def run(self, commands, status=0, timeout=120):
        """What they print, on both streams."""
        if re.search("TRACE_ID|SESSION_ID", commands):
            [task] = json.loads(self.run("spanloom traces --json --limit 1"))
            commands = commands.replace("TRACE_ID", task["trace_id"]).replace("SESSION_ID", task["session"] or "")
        commands = self._own(commands)
        self.env |= dict(
            word.split("=", 1) for line in re.findall("^export (.*)", commands, re.M) for word in shlex.split(line)
        )
        done = subprocess.run(
            ["sh", "-ec", f"exec 2>&1\n{commands}"], **self._where(), stdout=subprocess.PIPE, timeout=timeout
        )
        assert done.returncode == status and "contained its own" not in done.stdout, f"{commands}\n{done.stdout}"
        return done.stdout

    def serve(self, command="spanloom serve"):
        words = ["env", *shlex.split(self._own(command)), "--port", "0"]
        server = self.enter_context(subprocess.Popen(words, **self._where(), stderr=subprocess.PIPE))
        self.callback(server.terminate)
        self.addresses[WORKBENCH] = re.search(r"http://[\d.:]+", server.stderr.readline())[0]
        return self.addresses[WORKBENCH]

    def _where(self):
        return {"cwd": self.folder, "env": self.env, "encoding": "utf-8"}

    def _own(self, text):
        """An example reaches only servers that the test has started."""
        unknown = set(re.findall(r"https?://[\w.:]+", text)) - set(self.addresses) - {"http://tgi.test"}
        assert not unknown, f"the test has no server for {unknown}"
        return re.sub(r"https?://[\w.:]+", lambda found: self.addresses.get(found[0], found[0]), text)
