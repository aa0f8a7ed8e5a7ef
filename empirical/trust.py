"""Which code a stored run may have spood import. A run folder may come from anyone, and names what it likes."""

from contextlib import suppress
from pathlib import Path

import platformdirs

from empirical.code_files import is_installed, locate
from empirical.fingerprint import fingerprint
from empirical.specs import Spec


def trust(*specs: Spec) -> None:
    """Remember that this user has named this code. It is known by its content, so that it may move."""
    for mark in (_mark(spec) for spec in specs if not spec.built_in):
        with suppress(OSError):  # without a home folder, `--trust-code` is the way
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()


def is_trusted(spec: Spec, run: Path) -> bool:
    """So is a module that the user has put on Python's path, if it cannot have come with the run."""
    if _mark(spec).exists():
        return True
    if ".py:" in spec.name or is_installed(spec.name):
        return False
    folder = locate(spec.name)[0]
    return folder != Path.cwd() and not folder.is_relative_to(run.resolve())


def _mark(spec: Spec) -> Path:
    """The options count too, since code may do anything with them."""
    return platformdirs.user_state_path("spood") / "trusted" / fingerprint(spec.identity())
