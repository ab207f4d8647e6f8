"""Posts the queued notices, in the form of Slack's incoming webhooks, until each is taken."""

import logging
import time
from dataclasses import dataclass, field
from html import escape
from http.client import HTTPException
from typing import Any
from urllib.parse import quote, urlencode

import orjson

from spanloom.backends.destination import USER_AGENT, Destination, split_url
from spanloom.backends.transport import untraced
from spanloom.backends.transport.clients import client_for, login
from spanloom.backends.transport.http import retry_after
from spanloom.core.terminal import printable
from spanloom.workbench.access.routes import Job
from spanloom.workbench.alerts.news import Lookout, Notice
from spanloom.workbench.analysis.timeline import HOUR, SECOND
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.queries import notices

FIRST_WAIT = 2 * SECOND
ATTEMPTS = 36  # over a day, since the wait doubles up to an hour
_TIMEOUT = 10
_LEASE = 6 * _TIMEOUT * SECOND  # after which an attempt whose server died is made again
_LONGEST_LINE = 500  # escaped, it stays under the 3,000 characters of a section
logger = logging.getLogger("spanloom")


@dataclass(frozen=True)
class Webhook:
    url: str = field(repr=False)  # it is the secret
    workbench: str  # the address that links lead to

    @property
    def jobs(self) -> list[Job]:
        return [Job("notices", Lookout(), every=30), Job("webhook", self.deliver, every=1)]

    def deliver(self, store: Store) -> None:
        """One notice a run, since Slack takes one a second."""
        now = time.time_ns()
        if not ((pending := notices.due(store, now)) and notices.take(store, pending, now + _LEASE)):
            return
        failure, asked = self._post(self._payload(Notice(**orjson.loads(pending.message))))
        if not failure:
            notices.close(store, pending)
        elif pending.attempts + 1 >= ATTEMPTS:
            logger.warning("spanloom: webhook: %s; gave up on a notice after %d attempts", failure, ATTEMPTS)
            notices.close(store, pending)
        else:
            now, pause = time.time_ns(), int(min(asked * SECOND, HOUR))
            wait = max(min(FIRST_WAIT * 2**pending.attempts, HOUR), pause)
            logger.warning("spanloom: webhook: %s; the next attempt is in %d s", failure, wait // SECOND)
            notices.postpone(store, pending, now + wait, now + pause if pause else 0)

    def _payload(self, notice: Notice) -> dict[str, Any]:
        """Names come from traces, so they go only where Slack reads no markup, with `&`, `<` and `>` escaped."""
        lines = [escape(printable(line)[:_LONGEST_LINE], quote=False) for line in notice.lines]
        address = quote(self.workbench.rstrip("/") + notice.path, safe=":/%[]")
        link = escape(f"{address}?{urlencode(notice.query)}".removesuffix("?"), quote=False)
        texts: list[dict[str, Any]] = [{"type": "plain_text", "text": line, "emoji": False} for line in lines]
        texts.append({"type": "mrkdwn", "text": f"<{link}|Open in Spanloom>"})
        return {
            "text": "\n".join([*lines, f"<{link}>"]),
            "blocks": [{"type": "section", "text": text} for text in texts],
            **dict.fromkeys(("mrkdwn", "link_names", "unfurl_links", "unfurl_media"), False),
        }

    def _post(self, payload: dict[str, Any]) -> tuple[str | None, float]:
        """What went wrong, and how many seconds the receiver asks for."""
        headers = {"content-type": "application/json", "user-agent": USER_AGENT}
        headers |= login(split_url(self.url), "authorization")
        try:
            with untraced():
                post = client_for(Destination("webhook", "logs", self.url))(None)
                response = post(orjson.dumps(payload), headers, _TIMEOUT)
        except (OSError, HTTPException) as error:
            return type(error).__name__, 0
        if not 200 <= response.status < 300:
            return f"HTTP {response.status}", retry_after(response)
        return ("the answer was a web page" if response.body.lstrip().startswith(b"<") else None), 0
