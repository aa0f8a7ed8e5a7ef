"""Stored features and logits as a data set."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from typer.testing import CliRunner

import empirical
from empirical.analysis.reliance import reliance
from empirical.detectors import Scorer
from empirical.names import DETECTORS
from empirical.report.page import write_report
from empirical.settings import Settings
from empirical.tasks import load_task
from spood.app import app
from theory.support.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

NEED_THE_NETWORK = {"odin", "mahalanobis", "gram", "contrast", "presence"}


@pytest.fixture(scope="module")
def head():
    torch.manual_seed(0)
    layer = nn.Linear(20, 2).requires_grad_(False)
    layer.weight[:, 0] = torch.tensor([-1.0, 1.0])
    layer.bias[:] = torch.tensor([2.0, -2.0])
    return layer


@pytest.fixture
def stored(head):
    """The first feature tells the class, and the second the environment."""
    random = np.random.default_rng(0)
    split = np.repeat(["train", "val", "test", "spurious"], [300, 120, 100, 40])
    label = np.where(split == "spurious", -1, np.arange(560) % 2)
    env = np.where(random.random(560) < 0.7, label == 1, label != 1).astype(int)
    features = random.random((560, 20), np.float32)
    features[:, :2] += np.column_stack([3 * (label == 1), env])
    logits = head(torch.tensor(features)).numpy()
    return {"features": features, "logits": logits, "label": label, "split": split, "env": env}


@pytest.fixture
def saved(tmp_path):
    def save(arrays, **settings):
        np.savez(tmp_path / "outputs.npz", **{name: each for name, each in arrays.items() if each is not None})
        return Settings(dataset=tmp_path / "outputs.npz", device="cpu", **{"detectors": ("energy",)} | settings)

    return save


def test_an_audit_gives_the_stored_logits_and_the_scores_of_the_network(stored, saved, head, tmp_path):
    run = empirical.evaluate(saved(stored, detectors=tuple(DETECTORS)), tmp_path)
    train, test = (stored["split"] == name for name in ("train", "test"))
    np.testing.assert_array_equal(run.test.outputs.logits, stored["logits"][test])
    assert set(run.evaluation["ruled_out"]) == NEED_THE_NETWORK and list(run.ood) == ["spurious"]
    assert "inner layers" in run.evaluation["ruled_out"]["gram"] and "images" in run.evaluation["ruled_out"]["odin"]
    features, y = torch.tensor(stored["features"]), torch.tensor(stored["label"])
    for name in run.detectors:
        scorer = Scorer(name, nn.Sequential(nn.Identity(), head), head="1").fit([(features[train], y[train])])
        np.testing.assert_allclose(run.test.scores(name), scorer.score(features[test]), 1e-3, 1e-3, err_msg=name)
    write_report([run], tmp_path / "page", private_pictures=True)
    with pytest.raises(InputError, match="has no network"):
        empirical.detect(run, [tmp_path])


def test_the_command_needs_no_other_option(stored, saved, tmp_path):
    words = ["--dataset", saved(stored).dataset, "--out", str(tmp_path), "--json"]
    for command in "evaluate", "run":
        (summary,) = json.loads(CliRunner().invoke(app, ["empirical", command, *words]).stdout)["runs"]
        assert summary["accuracy"] == 1
    shown = json.loads(CliRunner().invoke(app, ["data", "show", *words[1:]]).stdout)
    assert (shown["splits"]["test"]["n"], shown["sheet"]) == (100, None)


def test_training_reads_the_features_alone_and_detectors_can_be_added(stored, saved, tmp_path):
    run = empirical.run(saved(stored | {"logits": -stored["logits"]}, objective="gdro", epochs=5), tmp_path)
    (run,) = empirical.add_detectors([run], ["react", "knn"])
    assert run.evaluation["accuracy"] == 1 and set(run.detectors) == {"react", "knn"}
    without = empirical.run(saved(stored | {"logits": None}, objective="gdro", epochs=5), tmp_path)
    np.testing.assert_allclose(without.test.outputs.logits, run.test.outputs.logits, atol=1e-5)


def test_a_head_that_the_rows_leave_open_is_not_guessed(stored, saved, head, tmp_path):
    features = stored["features"] - stored["features"].mean(axis=1, keepdims=True)  # as after a LayerNorm
    stored |= {"features": features, "logits": head(torch.tensor(features)).numpy()}
    settings = saved(stored, detectors=("ash",))
    assert "`weight` and `bias`" in empirical.evaluate(settings, tmp_path).evaluation["ruled_out"]["ash"]
    saved(stored | {"weight": head.weight.numpy(), "bias": head.bias.numpy()})
    assert list(empirical.evaluate(settings, tmp_path).detectors) == ["ash"]


def test_one_logit_in_double_precision(stored, saved, tmp_path):
    z = np.diff(stored["logits"].astype(np.float64))[:, 0] + 1e-12
    run = empirical.evaluate(saved(stored | {"features": None, "logits": z}, detectors=("msp", "knn")), tmp_path)
    np.testing.assert_array_equal(np.diff(run.test.outputs.logits)[:, 0], z[stored["split"] == "test"])
    assert "only logits are stored" in run.evaluation["ruled_out"]["knn"]


def test_every_format_gives_the_same_task(stored, saved, tmp_path):
    stored["features"] = torch.tensor(stored["features"]).bfloat16().float().numpy()
    settings = saved(stored | {"classes": np.array(["nv", "mel"])})
    tensors = {name: torch.tensor(stored[name]) for name in ("features", "logits", "label", "env")}
    texts = {"split": json.dumps(stored["split"].tolist()), "classes": '["nv", "mel"]', "format": "pt"}
    save_file(tensors | {"features": tensors["features"].bfloat16()}, tmp_path / "outputs.safetensors", texts)
    table = pd.DataFrame({name: list(values) for name, values in stored.items()})
    table.assign(label=table.label.map({0: "nv", 1: "mel"}), path="x.png").to_parquet(tmp_path / "outputs.parquet")
    parquet = replace(settings, dataset=tmp_path / "outputs.parquet", classes=("nv", "mel"))
    with pytest.raises(InputError, match="both images and stored features"):
        load_task(parquet)
    others = (
        replace(parquet, columns=("features=features",)),
        replace(settings, dataset=tmp_path / "outputs.safetensors"),
    )
    tasks = [load_task(each, audit=True) for each in (settings, *others)]
    assert {task.classes for task in tasks} == {("nv", "mel")}
    assert len({(task.training_fingerprint, task.test.fingerprint) for task in tasks}) == 1


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda s: {"split": s["split"].astype(object)}, {}, "Python objects"),
        (lambda s: {"logits": None}, {}, "no logits to audit"),
        (lambda s: {"logits": None, "features": None}, {}, "neither 'features' nor 'logits'"),
        (lambda s: {"logits": s["logits"][1:]}, {}, "560 rows of features, but 559"),
        (lambda s: {"env": s["env"][1:]}, {}, r"'env' has the shape \(559,\)"),
        (lambda s: {"logits": s["logits"] * np.nan}, {}, "NaN or infinite in the rows 1, 2"),
        (lambda s: {"logits": torch.tensor(s["logits"]).softmax(1).numpy()}, {}, "holds probabilities"),
        (lambda s: {"features": s["features"].reshape(560, 4, 5)}, {}, "one vector of numbers"),
        (lambda s: {"label": s["label"] + 1 + (s["label"] < 0)}, {}, "Give --classes"),
        (lambda s: {"weight": np.ones((2, 20))}, {}, "do not turn the features into the logits"),
        (
            lambda s: {name: s[name][[0, *range(1, 420), 0, *range(421, 560)]] for name in ("features", "logits")},
            {},
            "two splits",
        ),
        (lambda s: {"source": np.arange(560) % 400}, {}, r"source\(s\) lie in two splits"),
        (lambda s: {}, {"classes": ("1", "0")}, "not in the order of the logits"),
        (lambda s: {}, {"classes": ("a", "b", "c")}, "2 logits, but 3 classes"),
        (lambda s: {}, {"arch": "resnet50"}, "--arch does not apply"),
        (lambda s: {}, {"input_size": 8}, "--input-size does not apply"),
        (lambda s: {}, {"nonspurious_ood": ("svhn",)}, "no network to embed images"),
    ],
)
def test_faults_are_named(stored, saved, tmp_path, change, settings, message):
    with pytest.raises(InputError, match=message):
        empirical.evaluate(saved(stored | change(stored), **settings), tmp_path)


@pytest.mark.parametrize("known", [["test"], ["train", "test"], []])
def test_environments_on_some_rows_or_none(stored, saved, tmp_path, known):
    has_env = np.isin(stored["split"], known) & (np.arange(560) % 7 > 0)
    settings = saved(stored | {"env": np.where(has_env, stored["env"], np.nan)}, epochs=5, detectors=("sprod",))
    run = empirical.run(settings, tmp_path)
    assert run.evaluation["worst_group_accuracy"] == 1 and len(run.data.envs) == (2 if known else 1)
    write_report([run], tmp_path / "page")
    with pytest.raises(InputError, match="Use 'erm'" if not known else "have none. Give them one, or use 'erm'"):
        empirical.run(replace(settings, objective="gdro"), tmp_path)


def test_reliance_is_tested_on_the_rows_that_have_their_attributes(stored, saved, tmp_path):
    site, row = stored.pop("env"), np.arange(560)
    stored["logits"][:, 1] += 3 * site
    attributes = {"site": np.where(row % 9, site, np.nan), "device": np.where(row % 11, row // 2 % 2, np.nan)}
    found = reliance(empirical.evaluate(saved(stored | attributes, columns=("env=site+device",)), tmp_path))
    assert [bool(each.findings) for each in found.attributes] == [True, False]
