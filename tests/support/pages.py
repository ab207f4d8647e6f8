"""Reads the workbench's pages without a browser."""

import html
import re


def words(markup):
    """With single spaces between them."""
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def text(client, path, status=200, **options):
    reply = client.get(path, follow_redirects=True, **options)
    assert reply.status_code == status, reply.text
    return words(reply.text)
