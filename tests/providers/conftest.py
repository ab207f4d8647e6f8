import os
import socket

import pytest

os.environ.update(LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True", HF_HUB_OFFLINE="1")


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """An SDK that ignores the address it was given fails, and reaches nobody."""
    look_up = socket.getaddrinfo

    def guarded(host, *args, **kwargs):
        assert host in ("127.0.0.1", b"127.0.0.1", "localhost", b"localhost", None), f"a test reached for {host}"
        return look_up(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
