"""Before a stored run's code is imported: finding it, and checking that it is unchanged and trusted."""

import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from empirical.code_files import code_digest
from empirical.runs.users_code import changed_reads, code_in
from empirical.settings import Settings
from empirical.specs import Spec
from empirical.store.run import Run
from empirical.trust import is_trusted, trust
from theory.support.errors import InputError, listing

WITH_PATHS = ("dataset", "data_dir", "arch", "weights", "transform", "spurious_ood", "nonspurious_ood")


class Untrusted(InputError):
    """A run names code that this user has never named."""


def settings_here(run: Run, uses: Collection[str], trust_code: bool = False, **given: Any) -> Settings:
    """The run's settings with its files where they are now. What is `given` replaces them, and is trusted.

    `uses` lists the settings whose code is about to be imported, of "arch", "transform" and "dataset". A task is
    known by the images that it gives, so its code may have been edited.
    """
    moved: dict[str, Any] = {}
    for name in WITH_PATHS:
        if isinstance(value := getattr(run.settings, name), tuple):
            moved[name] = [found_here(run, each) for each in value]
        elif value:
            moved[name] = found_here(run, value)
    settings = replace(run.settings, **moved | given)
    for name, spec in code_in(settings, uses).items():
        then = run.record.get("code", {}).get(name)  # 0.1.0 noted none
        edited = [spec.name] if then not in (None, code_digest(spec.name)) else changed_reads(run.path, {name: spec})
        if edited:
            raise changed(run, listing(edited))
        check_trust(run, spec, trust_code or name in given)
    return settings


def check_trust(run: Run, spec: Spec, trusted: bool) -> None:
    if trusted:
        trust(spec)
    elif not is_trusted(spec, run.path):
        raise Untrusted(
            f"{run.path} would run {spec.name}, which you have never given to spood. "
            "Read it, and if you trust it, add --trust-code."
        )


def changed(run: Run, what: str) -> InputError:
    return InputError(
        f"{what} has changed since {run.path} was made, so its scores and thresholds no longer hold. Restore it, "
        "repeat the command that made the run, or audit the run's weights.safetensors with `spood empirical evaluate`."
    )


def found_here(run: Run, text: str) -> str:
    """A stored path, or a spec that begins with one. If the run has moved along with the file, the file beside it."""
    file, separator, rest = text.rpartition(".py:")
    path = Path(f"{file}.py" if separator else text)
    if not path.is_absolute():
        return text
    here = run.path.resolve()
    if made_in := run.record.get("folder"):
        places = [Path(os.path.normpath(here / os.path.relpath(path, made_in))), path]
    else:  # 0.1.0 did not note where it wrote
        tails = [path.parts[start:] for start in range(1, len(path.parts))]
        places = [path, *(folder.joinpath(*tail) for folder in here.parents for tail in tails)]
    return str(next((place for place in places if place.exists()), path)) + (f":{rest}" if separator else "")
