import pooch
import pytest


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """No test here may reach a data set's real address, even through a proxy."""
    download = pooch.HTTPDownloader.__call__

    def guarded(self, url, *arguments):
        assert url.startswith("http://127.0.0.1:"), url
        return download(self, url, *arguments)

    monkeypatch.setattr(pooch.HTTPDownloader, "__call__", guarded)
    monkeypatch.setenv("no_proxy", "*")
