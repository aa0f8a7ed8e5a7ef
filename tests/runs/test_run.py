import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import torchvision
import toy
from safetensors.torch import load_file
from sklearn.metrics import roc_auc_score

import empirical
from empirical import Settings
from empirical.runs.plan import plan
from empirical.store.run import open_runs
from empirical.training.trainer import Trainer
from theory.support.errors import InputError

MAX_LOGIT = """
from empirical.detectors import Detector

class MaxLogit(Detector):
    def score(self, out):
        return out.logits.amax(dim=1)
"""


def modified(folder):
    return {file: file.stat().st_mtime_ns for file in folder.rglob("*") if file.is_file() and file.name != ".lock"}


@pytest.fixture(scope="module")
def finished(toy_manifest, tmp_path_factory):
    settings = toy.settings(toy_manifest, arch="resnet18", epochs=2, detectors=Settings.detectors)
    return settings, empirical.run(settings, tmp_path_factory.mktemp("runs"))


@pytest.fixture
def no_training(monkeypatch):
    return lambda: monkeypatch.setattr(Trainer, "steps", lambda *_: pytest.fail("trained again"))


def test_the_figures_follow_from_the_stored_scores(finished):
    _, run = finished
    test = run.outputs(run.evaluation["test"])
    right = test.logits.argmax(axis=1) == test.y
    groups = [right[(test.y == y) & (test.env == env)].mean() for y in (0, 1) for env in (0, 1)]
    assert run.evaluation["accuracy"] == pytest.approx(np.mean(groups))
    assert run.evaluation["worst_group_accuracy"] == pytest.approx(min(groups))
    spurious = run.outputs(
        next(entry["set"] for entry in run.evaluation["ood"].values() if entry["type"] == "spurious")
    )
    assert run.evaluation["follow_rate"] == pytest.approx((spurious.logits.argmax(axis=1) == spurious.env).mean())

    assert len(run.evaluation["results"]) == 5 * 2
    for result in run.evaluation["results"]:
        inside = run.scores(result["detector"], run.evaluation["test"])
        outside = run.scores(result["detector"], run.evaluation["ood"][result["ood_set"]]["set"])
        truth = np.repeat([1, 0], [len(inside), len(outside)])
        assert result["auroc"] == pytest.approx(roc_auc_score(truth, np.r_[inside, outside]))
        assert result["fpr95"] == pytest.approx((outside >= np.sort(inside)[3]).mean())  # 57 of 60 are kept
        assert result["auroc_ci"][0] <= result["auroc"] <= result["auroc_ci"][1]


def test_stock_torchvision_loads_the_weights_and_gives_the_stored_logits(finished):
    settings, run = finished
    model = torchvision.models.resnet18(num_classes=2).eval()
    model.load_state_dict(load_file(run.weights_file))
    pixels = torch.from_numpy(plan(settings, "unused").task.test.images.pixels()[:]).permute(0, 3, 1, 2)
    x = torchvision.transforms.functional.normalize(pixels / 255, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    np.testing.assert_allclose(model(x).detach(), run.outputs(run.evaluation["test"]).logits, atol=1e-4, rtol=1e-4)


def test_the_folder_records_what_was_run(finished):
    record = finished[1].record
    assert (record["format"], record["settings"]["lr"], record["settings"]["optimizer"]) == (1, 0.01, "sgd")
    assert torch.__version__.startswith(record["versions"]["torch"])
    assert record["execution"]["mode"].startswith("fast") and len(record["training"]["losses"]) == 2
    assert not finished[1].checkpoint_file.exists()


def test_a_finished_run_is_not_touched_again(finished):
    settings, run = finished
    before = modified(run.path)
    assert empirical.run(settings, run.path.parent).summary() == run.summary()
    assert modified(run.path) == before


def test_what_shapes_the_weights_picks_the_folder_and_nothing_else_does(toy_manifest, tmp_path):
    base = toy.settings(toy_manifest)
    different = [{"seed": 1}, {"epochs": 4}, {"lr": 0.02}, {"objective": "irm"}, {"objective": "irm@weight=3"}]
    different += [
        {"fast": False},
        {"protocol": "released"},
        {"input_size": 10},
        {"mean": (0.5,) * 3},
        {"batch_size": 8},
    ]
    assert len({plan(replace(base, **change), "x").name for change in [{}, *different]}) == len(different) + 1
    moved = shutil.copytree(toy_manifest.parent, tmp_path / "moved") / toy_manifest.name
    same = [{}, {"detectors": ("msp",)}, {"half": "dev"}, {"lr": 0.01}, {"spurious_ood": ()}, {"dataset": str(moved)}]
    assert len({plan(replace(base, **change), "x").name for change in same}) == 1
    toy.picture(np.random.default_rng(9), 0, 0).save(moved.with_name("0.png"))
    assert plan(replace(base, dataset=str(moved)), "x").name != plan(base, "x").name


@pytest.mark.parametrize(
    ("changes", "lr"),
    [
        ({}, 0.01),
        ({"batch_size": 512}, 0.01),
        ({"batch_size": 32}, 0.0025),
        ({"lr": 5e-3}, 5e-3),
        ({"objective": "erm"}, 1e-3),
        ({"protocol": "released"}, 1e-4),
    ],
)
def test_irm_has_its_own_rate_under_sgd(toy_manifest, changes, lr):
    irm = toy.settings(toy_manifest, arch="resnet18", weights=None, batch_size=None, objective="irm@weight=50")
    assert plan(replace(irm, **changes), "x").settings.lr == lr


def test_detectors_are_added_without_training_and_rescored_when_edited(toy_manifest, tmp_path, no_training):
    run = empirical.run(toy.settings(toy_manifest), tmp_path / "runs")
    no_training()
    (tmp_path / "mine.py").write_text(MAX_LOGIT)
    spec = f"{tmp_path}/mine.py:MaxLogit"
    empirical.add_detectors([run], [spec, "knn@k=3"])
    (stored,) = open_runs(tmp_path)
    assert list(stored.evaluation["detectors"]) == ["energy", "MaxLogit", "knn@k=3"]
    largest = stored.outputs(stored.evaluation["test"]).logits.max(axis=1)
    np.testing.assert_allclose(stored.scores("MaxLogit", stored.evaluation["test"]), largest, rtol=1e-5)

    (tmp_path / "mine.py").write_text(MAX_LOGIT.replace("return out", "return -out"))
    with pytest.raises(InputError, match="was edited"):
        empirical.detect(stored, [toy_manifest.with_name("0.png")])
    (edited,) = empirical.add_detectors([stored], [spec])
    np.testing.assert_allclose(edited.scores("MaxLogit", edited.evaluation["test"]), -largest, rtol=1e-5)
    assert edited.evaluation["results"][0]["auroc"] == pytest.approx(1 - stored.evaluation["results"][2]["auroc"])


def test_changed_data_is_never_scored_as_the_old(tmp_path):
    manifest = toy.write_manifest(tmp_path / "data")
    run = empirical.run(toy.settings(manifest, epochs=1), tmp_path / "runs")
    toy.picture(np.random.default_rng(9), None, 0).save(manifest.with_name("290.png"))  # a spurious OOD image
    with pytest.raises(InputError, match="data has changed"):
        empirical.add_detectors([run], ["msp"])


def test_scores_never_outlive_their_weights(toy_manifest, tmp_path):
    run = empirical.run(toy.settings(toy_manifest, detectors=("knn",)), tmp_path)
    run.record_file.unlink()
    empirical.run(toy.settings(toy_manifest), tmp_path)
    assert list(open_runs(tmp_path)[0].evaluation["detectors"]) == ["energy"]
    assert not run.fitted_file(run.evaluation["detectors"]["knn"]["key"]).exists()


def test_halves_share_the_training_and_split_the_images(toy_manifest, tmp_path, no_training):
    dev = empirical.run(toy.settings(toy_manifest, half="dev"), tmp_path)
    no_training()
    test = empirical.run(toy.settings(toy_manifest, half="test"), tmp_path)
    sources = [set(run.outputs(run.evaluation["test"]).source) for run in (dev, test)]
    assert dev.path == test.path and not sources[0] & sources[1] and len(sources[0] | sources[1]) == 60
    assert [run.evaluation["half"] for run in open_runs(tmp_path)] == ["dev", "test"]


def test_detect_needs_no_data_and_repeats_the_stored_scores(tmp_path):
    manifest = toy.write_manifest(tmp_path / "data")
    settings = toy.settings(manifest, detectors=("energy", "mahalanobis", "gram", "knn"), taps=("2", "5"))
    run = empirical.run(settings, tmp_path / "runs")
    (tmp_path / "new").mkdir()
    for index in range(160, 220):  # the validation images
        shutil.copy(manifest.with_name(f"{index}.png"), tmp_path / "new")
    shutil.rmtree(manifest.parent)
    found = empirical.detect(run, [tmp_path / "new"])
    for name in settings.detectors:
        rows, stored = [row for row in found if row.detector == name], run.scores(name, run.evaluation["val"])
        np.testing.assert_allclose(np.sort([row.score for row in rows]), np.sort(stored), rtol=1e-3, atol=1e-4)
        assert 0.85 <= np.mean([row.accepted for row in rows]) <= 1


def test_frozen_detectors_read_the_initial_weights(toy_manifest, tmp_path):
    torch.save(toy.net(7).state_dict(), tmp_path / "start.pt")
    settings = toy.settings(toy_manifest, weights=str(tmp_path / "start.pt"), detectors=("knn@frozen", "knn"))
    short, long = (empirical.run(replace(settings, epochs=epochs, lr=0.01), tmp_path) for epochs in (1, 2))
    test = short.evaluation["test"]
    np.testing.assert_array_equal(short.scores("knn@frozen", test), long.scores("knn@frozen", test))
    assert not np.allclose(short.scores("knn", test), long.scores("knn", test))
    scratch = empirical.run(replace(settings, weights="none", epochs=1), tmp_path)
    assert list(scratch.evaluation["ruled_out"]) == ["knn@frozen"]


def test_ascood_records_its_head_and_reloads(toy_manifest, tmp_path):
    run = empirical.run(toy.settings(toy_manifest, objective="ascood", detectors=("odin",)), tmp_path)
    assert (run.record["network"]["head"], run.record["settings"]["optimizer"]) == ("standardised", "nesterov")
    (again,) = empirical.add_detectors([run], ["energy"])
    logits = run.outputs(run.evaluation["test"]).logits
    np.testing.assert_allclose(again.scores("energy", run.evaluation["test"]), np.logaddexp(*logits.T), atol=1e-5)


def test_a_timm_network_trains(toy_manifest, tmp_path):
    run = empirical.run(toy.settings(toy_manifest, arch="timm:test_resnet", epochs=1, detectors=("knn",)), tmp_path)
    assert len(run.evaluation["results"]) == 2


def test_a_later_format_is_refused_by_name(finished, tmp_path):
    copy = shutil.copytree(finished[1].path, tmp_path / "copy")
    (copy / "run.json").write_text(json.dumps(finished[1].record | {"format": 99}))
    with pytest.raises(InputError, match="format 99"):
        open_runs(copy)
