import csv
import json
import sys

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import toy
from generated_data import pictures
from safetensors.torch import save_file
from torchvision.models import resnet18

import empirical
from empirical.analysis.difference import Measured
from empirical.data import feature_cache
from empirical.detectors import Subject
from empirical.detectors.one_map import as_grid
from empirical.ranking import scoring
from empirical.ranking.standings import standings
from spood.app import main
from theory.support.errors import InputError

BUILT_IN = ["energy", "knn", "contrast", "react"]
MINE = """
from empirical.detectors import Detector
from empirical.detectors.one_map import as_grid

class Peak(Detector):
    needs = ("taps",)
    def score(self, out):
        return max(out.taps.values(), key=lambda maps: maps.shape[1]).amax((1, 2, 3))

class Bright(Detector):
    def score(self, out):
        return out.x.amax((1, 2, 3))

class Declared(Bright):
    needs = ("network",)

class Buggy(Detector):
    def score(self, out):
        return 1 / 0
"""


@pytest.fixture(scope="module")
def asked(tmp_path_factory):
    """A small task on a random ResNet-18, whose first stage has a map of 5 x 5."""
    folder = tmp_path_factory.mktemp("leaderboard")
    torch.manual_seed(0)
    save_file(resnet18().state_dict(), folder / "weights.safetensors")
    (folder / "mine.py").write_text(MINE)
    manifest = toy.write_manifest(folder, splits={"train": 64, "val": 16, "test": 80}, contrast=40)
    return {"dataset": manifest, "arch": "resnet18", "weights": folder / "weights.safetensors", "input_size": 20}


@pytest.fixture(scope="module")
def board(asked):
    return empirical.leaderboard(**asked, detectors=BUILT_IN, seed=[0, 1])


def mine(asked, name):
    return f"{asked['dataset'].parent}/mine.py:{name}"


def test_the_cache_gives_the_figures_of_a_probe_on_the_network(asked, board, tmp_path):
    run = empirical.run(empirical.Settings(**asked, probe=True, seed=1, detectors=BUILT_IN), tmp_path)
    ours = board.results[board.results.seed == 1].set_index(["detector", "ood_set"])
    assert len(run.results) == len(ours) == 8
    for result in run.results:
        row = ours.loc[result.detector, result.ood_set]
        assert row.auroc == pytest.approx(result.auroc, abs=0.005)  # the maps are float16
        assert row.fpr95 == pytest.approx(result.fpr95, abs=1.01 / 24)
    scores, test = run.test.scores("knn"), run.test.outputs
    rejected = pd.Series(scores < np.sort(scores)[4]).groupby([test.y, test.env]).mean()  # 4 of 80 are rejected
    assert ours.loc["knn"].worst_group_rejected.tolist() == [rejected.max()] * 2


def test_a_new_detector_embeds_nothing_and_fits_no_other(asked, board, monkeypatch):
    fitted, fit = [], scoring.fit
    monkeypatch.setattr(feature_cache, "_fill", None)
    monkeypatch.setattr(scoring, "train_head", None)
    monkeypatch.setattr(scoring, "fit", lambda detectors, *rest: fitted.extend(detectors) or fit(detectors, *rest))
    again = empirical.leaderboard(**asked, detectors=[*BUILT_IN, mine(asked, "Peak")], seed=[0, 1])
    assert fitted == [mine(asked, "Peak")] * 2 and not again.ruled_out
    assert again.results[again.results.detector != "Peak"].auroc.tolist() == board.results.auroc.tolist()


def test_a_detector_runs_on_the_network_if_it_says_so_and_one_that_fails_stops_no_other(asked):
    detectors = ["odin", *(mine(asked, name) for name in ("Bright", "Declared", "Buggy"))]
    found = empirical.leaderboard(**asked, detectors=detectors, seed=0)
    assert set(found.results.detector) == {"odin", "Declared"}
    assert "add 'network'" in found.ruled_out["Bright"] and "ZeroDivisionError" in found.ruled_out["Buggy"]


def test_an_ood_folder_may_have_the_name_of_a_split(asked, board, tmp_path):
    folder = pictures(tmp_path / "test", 6, (toy.SIDE, toy.SIDE))
    found = empirical.leaderboard(**asked, detectors="knn", seed=0, nonspurious_ood=[folder]).results
    assert found[["ood_set", "n_id", "n_ood"]].to_numpy().tolist() == [["spurious", 80, 24], ["test", 80, 6]]
    assert found.auroc[0] == board.results[board.results.detector == "knn"].auroc.iloc[0]


def test_the_command_gives_json_and_files_and_names_what_it_skips(asked, board, tmp_path, monkeypatch, capsys):
    def spood(*more):
        options = [f"--{name.replace('_', '-')}={value}" for name, value in asked.items() if name != "dataset"]
        options += ["--dataset", f"pacs,{asked['dataset']}", "--seed", "0,1", "--detectors", "energy,knn"]
        monkeypatch.setattr(sys, "argv", ["spood", "empirical", "leaderboard", *options, *more])
        with pytest.raises(SystemExit) as exit_:
            main()
        assert not exit_.value.code
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    found, printed = json.loads(spood("--json")), spood()
    keys = {"dataset", "arch", "seed", "detector", "ood_set", "ood_type", "fpr95", "auroc", "worst_group_rejected"}
    assert len(found["results"]) == 8 and keys <= found["results"][0].keys() and list(found["skipped"]) == ["pacs"]
    best = found["ranking"][0]
    assert printed.startswith(f"{best['detector']} ranks first") and "pacs is skipped" in printed
    first, _ = csv.DictReader((tmp_path / "leaderboard/ranking.csv").read_text().splitlines())
    assert float(first["spurious FPR95"]) == best["spurious"]
    for file in "leaderboard.html", "ranking.tex":
        assert f"{100 * best['spurious']:.1f}" in (tmp_path / "leaderboard" / file).read_text()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dataset": "pacs"}, "PACS"),
        ({"dataset": "waterbird"}, "Unknown dataset"),
        ({"detectors": "knn@k=0"}, "positive"),
        ({"arch": "resnet19"}, "resnet19"),
        ({"seed": []}, "at least one"),
        ({"backgrounds": "nowhere"}, "no folder"),
        ({"spurious_ood": ["."]}, "--backgrounds"),
        ({"objective": "gdro"}, "Unknown setting"),
        ({"weights": "model.pt"}, "one backbone"),
    ],
)
def test_bad_input_is_refused_before_any_work(changes, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(feature_cache, "_fill", None)
    with pytest.raises(InputError, match=message):
        empirical.leaderboard(**changes)


def test_tasks_count_equally_and_differences_are_paired():
    noise, rows = np.random.default_rng(0).normal(0, 0.1, (101, 2)), []
    rates = {"one set": [(0.1, 0.3, 0.3)], "two sets": [(0.6, 0.1, 0.9), (0.8, 0.3, 0.9)]}
    for dataset, sets in rates.items():
        for rates_on_set in sets:
            for detector, fpr95 in zip("abc", rates_on_set, strict=True):
                row = {"dataset": dataset, "arch": "net", "detector": detector, "ood_type": "spurious", "fpr95": fpr95}
                row |= {"worst_group_rejected": 0.05, "off_centre_rejected": None}
                rows.append(row | {"measured": Measured({0: fpr95 + noise})})
    a, b, c = standings(pd.DataFrame(rows))
    assert [(each.detector, each.mean_rank) for each in (a, b, c)] == [("a", 1.5), ("b", 1.75), ("c", 2.75)]
    assert (a.spurious, a.nonspurious, a.behind) == (pytest.approx(0.4), None, None)
    assert b.behind.ci == pytest.approx((-0.15, -0.15)) and c.behind.mean == pytest.approx(0.2)


@pytest.mark.parametrize("registers", [0, 4])
def test_tokens_become_the_grid_that_timm_makes_of_them(registers):
    model = timm.models.VisionTransformer(12, 4, embed_dim=8, depth=2, num_heads=1, reg_tokens=registers).eval()
    x = torch.randn(2, 3, 12, 12)
    (expected,) = model.forward_intermediates(x, indices=1, intermediates_only=True)
    torch.testing.assert_close(as_grid(Subject(model).forward(x, ["blocks.1"]).taps["blocks.1"], x), expected)
