"""Compare detectors over tasks, backbones and seeds."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby, product
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from empirical.detectors import build
from empirical.detectors.engine import reason
from empirical.names import LEADERBOARD_BACKBONES, LEADERBOARD_DETECTORS, LEADERBOARD_SETTINGS, ROWS
from empirical.progress import progress
from empirical.ranking.board import Leaderboard
from empirical.ranking.cells import FOR_OWN_DATA, BoardCell, load_cells
from empirical.ranking.maps import MapCache
from empirical.ranking.scoring import NOT_CACHED, CellScorer
from empirical.ranking.standings import measure, standings
from empirical.runs.backbone import Backbone
from empirical.runs.sweep import grid
from empirical.settings import Settings, option
from empirical.specs import Spec
from empirical.training.devices import find_devices
from theory.support.errors import InputError, choose

SEEDS = (0, 1, 2)


def leaderboard(
    dataset: str | Sequence[str] = tuple(ROWS),
    arch: str | Sequence[str] = LEADERBOARD_BACKBONES,
    detectors: str | Sequence[str] = LEADERBOARD_DETECTORS,
    seed: int | Sequence[int] = SEEDS,
    *,
    backgrounds: str | Path | None = None,
    out: str | Path | None = None,
    **settings: Any,
) -> Leaderboard:
    """Score every detector on every task and backbone. With `out`, write the page and its tables there.

    Among the detectors, "default" stands for all the default ones. `backgrounds` is a folder that holds `land` and
    `water`, in place of Places365. `settings` are the command's others, such as `data_dir` and `half`.
    """
    specs = _named(_listed(detectors))
    axes = {"arch": _listed(settings.pop("model", arch)), "dataset": _listed(dataset), "seed": _listed(seed)}
    if not (specs and all(axes.values())):
        raise InputError("The leaderboard needs at least one data set, backbone, detector and seed.")
    for name in settings:
        choose("setting", name, LEADERBOARD_SETTINGS)
    asked = grid(Settings(**settings), **axes)
    _check(asked, backgrounds := Path(backgrounds).expanduser().resolve() if backgrounds else None)
    device = find_devices(asked[0].device)[0]
    if out:
        Path(out).mkdir(parents=True, exist_ok=True)

    with _each_warning_once():
        cells, skipped = load_cells(asked, backgrounds)
        if not cells:
            raise InputError(" ".join(dict.fromkeys(skipped.values())))
        ruled_out: dict[str, str] = {}
        results = pd.DataFrame(_measured(cells, specs, device, ruled_out))
    if len(ruled_out) == len(specs):
        raise InputError(" ".join(f"{name} is ruled out: {why}." for name, why in ruled_out.items()))
    results = results[~results.detector.isin(ruled_out)]
    board = Leaderboard(results.drop(columns="measured"), standings(results), cells, skipped, ruled_out)
    return replace(board, page=board.write(Path(out))) if out else board


def _measured(
    cells: list[BoardCell], specs: dict[str, str], device: torch.device, ruled_out: dict[str, str]
) -> Iterator[dict[str, Any]]:
    """A detector that fails anywhere joins `ruled_out`, since means over different cells cannot be compared."""
    for scorers in _scorers(cells, device):
        where = f"{scorers[0].cell.dataset} with {scorers[0].cell.arch}"
        with progress(f"Scoring {where}", len(scorers) * len(specs)) as advance:
            for scorer, name in product(scorers, specs):
                try:
                    if name not in ruled_out:
                        yield from measure(scorer.cell, name, scorer.scores(specs[name]))
                except (OSError, torch.OutOfMemoryError):
                    raise
                except Exception as error:
                    on_pixels = "meta" in str(error).lower().split()  # the device of `Outputs.x` on the cache
                    ruled_out[name] = f"on {where}, {NOT_CACHED if on_pixels else reason(error)}"
                advance(1)
        if len(ruled_out) == len(specs):
            return


def _scorers(cells: list[BoardCell], device: torch.device) -> Iterator[list[CellScorer]]:
    """For the seeds of each task and backbone in turn, once their images are embedded."""
    for _, on_backbone in groupby(cells, lambda cell: cell.arch):
        backbones: dict[str, Backbone] = {}  # DINOv2 is built for each image size
        for _, (first, *others) in groupby(on_backbone, lambda cell: cell.dataset):
            if first.settings.arch not in backbones:
                backbones[first.settings.arch] = Backbone(first.settings, len(first.task.classes), device)
            maps = MapCache(backbones[first.settings.arch], first.task)
            yield [CellScorer(cell, maps) for cell in (first, *others)]


def _listed(value: Any) -> list[Any]:
    values = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return [str(each) if isinstance(each, Path) else each for each in values]


def _named(detectors: list[str]) -> dict[str, str]:
    """By the name that tables show. Each is built once now, so that a bad one is refused before any work."""
    found: dict[str, str] = {}
    for text in (each for asked in detectors for each in (LEADERBOARD_DETECTORS if asked == "default" else [asked])):
        spec = Spec.parse(text)
        build(text)
        if found.setdefault(name := spec.short_name + spec.typed_options, text) != text:
            raise InputError(f"Two different detectors are called {name!r}. Rename one.")
    return found


def _check(asked: list[Settings], backgrounds: Path | None) -> None:
    if backgrounds and not backgrounds.is_dir():
        raise InputError(f"There is no folder {backgrounds}. Give --backgrounds one that holds land and water.")
    if asked[0].weights and len({each.arch for each in asked}) > 1:
        raise InputError("--weights are those of one backbone. Name it with --model.")
    given = [name for name in FOR_OWN_DATA if getattr(asked[0], name) != getattr(Settings, name)]
    if given and all(each.dataset in ROWS for each in asked):
        advice = "Waterbirds' backgrounds are given as --backgrounds" if given[0] == "spurious_ood" else "Leave it out"
        raise InputError(f"{option(given[0])} applies to your own data, not to the leaderboard's tasks. {advice}.")


@contextmanager
def _each_warning_once() -> Iterator[None]:
    """Most concern a data set, and would come again for every backbone and seed."""
    with warnings.catch_warnings(record=True) as caught:
        yield
    for warning in {str(each.message): each.message for each in caught}.values():
        warnings.warn(warning, stacklevel=4)
