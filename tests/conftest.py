import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests use neither the user's cache nor, without `hub`, the network."""
    os.environ["SPOOD_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))
    os.environ["HF_HUB_OFFLINE"] = "1"


@pytest.fixture(scope="session")
def toy_manifest(tmp_path_factory):
    import toy

    return toy.write_manifest(tmp_path_factory.mktemp("toy"))


@pytest.fixture
def hub(monkeypatch):
    """Lets a test fetch real models from the Hugging Face hub."""
    import huggingface_hub.constants

    monkeypatch.delenv("HF_HUB_OFFLINE")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
