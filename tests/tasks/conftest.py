import pytest
import requests

from empirical.data import fetching


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """No test here may reach a data set's real address, even through a proxy."""
    send = requests.Session.send

    def guarded(self, request, **options):
        assert request.url.startswith("http://127.0.0.1:"), request.url
        return send(self, request, **options)

    monkeypatch.setattr(requests.Session, "send", guarded)
    monkeypatch.setattr(fetching, "PAUSES", (0, 0))
    monkeypatch.setenv("no_proxy", "*")
