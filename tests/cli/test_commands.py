import json
import shutil
import subprocess
import sys

import pytest
import toy
import typer.main

from empirical.paper.reproduce import published
from empirical.store.run import open_runs
from spood.app import app, main

WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from spood.app import main; main()"


@pytest.fixture
def spood(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["spood", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            main()
        return exit_.value.code or 0, *capsys.readouterr()

    return call


def commands(group, path=()):
    yield path
    for name, command in getattr(group, "commands", {}).items():
        yield from commands(command, (*path, name))


@pytest.mark.parametrize("path", list(commands(typer.main.get_command(app))), ids=" ".join)
def test_every_help_has_an_example(spood, path):
    code, out, _ = spood(*path, "--help")
    assert code == 0 and "Example" in out


def test_help_a_finished_run_and_its_report_need_no_torch(spood, toy_manifest, tmp_path):
    line = ["empirical", "run", *toy.arguments(toy_manifest, tmp_path, arch="resnet18", epochs=1), "--json"]
    first = spood(*line)[1]
    again, *_ = (
        subprocess.run([sys.executable, "-c", WITHOUT_TORCH, *words], capture_output=True, text=True, check=True)
        for words in (line, ["--help"], ["empirical", "run", "--help"], ["report", str(tmp_path)])
    )
    assert again.stdout == first
    (row,) = json.loads(first)["runs"]
    assert {"path", "dataset", "r", "objective", "seed", "accuracy", "worst_group_accuracy", "follow_rate"} < set(row)
    assert {"detector", "ood_set", "ood_type", "fpr95_ci", "auroc_ci", "control_auroc"} < set(row["results"][0])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run --r 0.7", "between 0 and 0.5"),
        ("run --r nan", "between 0 and 0.5"),
        ("run --r 0.25,0.45", "`sweep` takes lists"),
        ("run --epochs 0", "epochs must be at least 1"),
        ("run --epochs 1e9", "whole numbers"),
        ("run --epochs 100000000", "at most"),
        ("run --lr -1", "lr must be positive"),
        ("run --dataset mnist", "Unknown dataset 'mnist'"),
        ("run --dataset waterbirds", "spood data prepare waterbirds"),
        ("run --objective dro", "Unknown objective 'dro'"),
        ("run --objective irm@lambda=3", "options: weight, warm_up"),
        ("run --objective gdro --batch-size 4", "batches of 16"),
        ("run --detectors energy,maha", "Unknown detector 'maha'"),
        ("run --detectors knn@n=3", "options: k, frozen"),
        ("run --detectors nowhere.py:Mine", "Cannot find"),
        ("run --protocol paper", "Unknown protocol"),
        ("run --protocol released --tune", "--tune needs"),
        ("run --arch resnet19", "Unknown architecture"),
        ("run --weights nowhere.pt", "no weights file"),
        ("run --device cuda:99", "no CUDA device"),
        ("run --config nowhere.toml", "nowhere.toml"),
        ("sweep --r 0.25,0.9", "between 0 and 0.5"),
        ("sweep --seed 0,1 --arch resnet19", "Unknown architecture"),
        ("sweep --objective erm,irm@lambda=3", "options: weight, warm_up"),
        ("sweep --seed ,", "--seed"),
        ("sweep --launcher pbs", "Unknown launcher"),
        ("evaluate --dataset colormnist", "--model, with --weights"),
        ("score . --detectors knn", "No finished run"),
        ("reproduce 11", "Unknown table"),
    ],
)
def test_bad_input_is_one_line_and_exit_2(spood, tmp_path, line, cause):
    code, out, errors = spood("empirical", *line.split())
    assert (code, out, errors.count("\n")) == (2, "", 1) and cause in errors
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("run.toml", 'epochs = 9\nWeight-Decay = 0.02\ndetectors = ["msp"]\nfast = false'),
        ("run.JSON", '\ufeff{"epochs": 9, "weight_decay": 2e-2, "detectors": "msp", "fast": false}'),
    ],
)
def test_a_config_file_fills_what_the_options_leave(spood, toy_manifest, tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="utf-8")
    options = toy.arguments(toy_manifest, tmp_path, epochs=1, detectors=toy.Settings.detectors)
    assert spood("empirical", "run", "--config", name, *options)[0] == 0
    settings = json.loads(next(tmp_path.glob("*/run.json")).read_text())["settings"]
    assert [settings[key] for key in ("epochs", "weight_decay", "detectors", "fast")] == [1, 0.02, ["msp"], False]
    (tmp_path / name).write_text(text.replace("epochs", "epoch"), encoding="utf-8")
    assert "Unknown setting 'epoch'" in spood("empirical", "run", "--config", name)[2]


def test_a_sweep_prints_its_spread_and_exits_1_for_a_failed_run(spood, toy_manifest, tmp_path):
    lists = ["--seed", "0,1", "--objective", "erm,rex@weight=1e38"]
    code, out, errors = spood("empirical", "sweep", *lists, *toy.arguments(toy_manifest, tmp_path))
    assert code == 1 and "±" in out and errors.count("Failed: toy-rex-seed") == 2
    assert "mahalanobis++" in spood("empirical", "score", tmp_path, "--detectors", "mahalanobis++")[1]
    assert "holds 2 runs" in spood("empirical", "detect", tmp_path, toy_manifest.parent)[2]
    verdicts = spood("empirical", "detect", next(tmp_path.glob("toy-erm*")), toy_manifest.parent)[1]
    assert "accept" in verdicts and "reject" in verdicts


def test_a_sweep_takes_lists_of_data_sets_and_models(spood, toy_manifest, tmp_path):
    other = toy.write_manifest(tmp_path / "three,classes", classes=3, ood=False)
    shutil.copytree(other.parent, tmp_path / "three")
    small = ["empirical", "sweep", "--weights", "none", "--input-size", toy.SIDE, "--epochs", 1, "--detectors", "none"]
    small += ["--json", "--model", f"{toy.__file__}:net,{toy.__file__}:pooled_net"]
    code, out, _ = spood(*small, "--dataset", f"{toy_manifest},three/toy.csv")
    assert code == 0 and len(json.loads(out)["runs"]) == 4
    found = {(len(run.data.classes), run.settings.arch.rpartition(":")[2]) for run in open_runs(tmp_path / "runs")}
    assert found == {(2, "net"), (2, "pooled_net"), (3, "net"), (3, "pooled_net")}
    assert len(json.loads(spood(*small, "--dataset", other)[1])["runs"]) == 2  # its comma separates nothing


def test_a_dry_run_counts_shared_runs_once_and_names_missing_data(spood, tmp_path):
    plan = json.loads(spood("empirical", "reproduce", "all", "--dry-run", "--json")[1])
    assert (plan["runs_needed"], plan["runs_blocked"]) == (4 * (18 + 18 + 7), 4 * (18 + 7))
    assert all(any(name in line for line in plan["missing"]) for name in ("Waterbirds", "CelebA", "SVHN", "Places"))
    assert not list(tmp_path.iterdir())
    assert spood("empirical", "reproduce", "2")[0] == 2


def test_the_published_tables_agree_with_each_other():
    cells = {(c.table, c.dataset, c.r, c.objective, c.detector, c.ood, c.metric): c.published.mean for c in published()}
    assert len(cells) == 198
    for table, dataset, r in (4, "colormnist", 0.45), (1, "waterbirds", 0.7), (2, "celeba", 0.8):
        own = {key[5]: value for key, value in cells.items() if key[:3] == (table, dataset, r) and key[6] == "fpr95"}
        summary = [cells[3, dataset, r, "erm", "energy", kind, "fpr95"] for kind in ("spurious", "nonspurious")]
        assert summary == pytest.approx([own.pop("spurious"), sum(own.values()) / 3], abs=1e-4)
