"""The policy file of this process, re-read when it changes."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from time import monotonic

from spanloom import settings
from spanloom.core.errors import UserError
from spanloom.core.guard import contained, warn_once
from spanloom.core.terminal import printable
from spanloom.policy.model import Capture, Policy, Redaction, Tool, is_pseudonym, pseudonym

__all__ = ["Capture", "Policy", "Redaction", "Tool", "current", "is_pseudonym", "pseudonym"]

CHECK_SECONDS = 1.0
_EMPTY = Policy()


class _Watcher:
    """It has no thread and no lock, so a fork cannot break it. Two threads at worst both read the file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.policy = Policy(forbids_content=True)
        self.version: object = "unread"
        self.next_check = 0.0
        self.was_empty = False

    def check(self) -> None:
        self.next_check = monotonic() + CHECK_SECONDS
        version = None
        with suppress(OSError):  # reading it reports the cause
            stat = os.stat(self.path)
            version = (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
            # An editor empties the file before it writes, which must not switch the rules off for a moment.
            just_emptied, self.was_empty = not stat.st_size and not self.was_empty, not stat.st_size
            if just_emptied and not self.policy.forbids_content:
                return
        if version != self.version:
            self.version = version
            with contained:
                self._read()

    def _read(self) -> None:
        from spanloom.policy.file import load  # only a process with a policy needs TOML, and it reads it at start

        try:
            self.policy = load(self.path)
        except UserError as error:
            self.policy = replace(self.policy, problem=str(error))
            outcome = "no content is captured" if self.policy.forbids_content else "the last good policy stays in force"
            warn_once((self.version, str(error)), "%s; %s until that is fixed", printable(error), outcome)


_watcher: _Watcher | None = None


def current() -> Policy:
    """The policy in force. It is cheap enough to call for each span."""
    global _watcher
    path = settings.current().policy
    if path is None:
        return _EMPTY
    watcher = _watcher
    if watcher is None or (watcher.path is not path and watcher.path != path):
        watcher = _Watcher(path)
        watcher.check()
        _watcher = watcher
    elif monotonic() >= watcher.next_check:
        watcher.check()
    return watcher.policy
