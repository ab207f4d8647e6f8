"""Sends a request through the tap and answers it, with no SDK and no server."""

import httpx

from support.provider import Reply, _encoded


def send(url, body, reply, *, method="POST", headers=None):
    """`reply` is what `Provider.queue` takes. Nothing leaves the process, whatever the URL."""
    reply = reply if isinstance(reply, Reply) else Reply(reply)
    pieces = map(_encoded, reply.body if isinstance(reply.body, list) else [reply.body])
    given = {"content-type": reply.content_type, **reply.headers}
    transport = httpx.MockTransport(lambda _: httpx.Response(reply.status, headers=given, content=pieces))
    with httpx.Client(transport=transport, trust_env=False) as client:
        return client.request(method, url, json=body, headers=headers)
