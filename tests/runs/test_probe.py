import json
import os
import shutil
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
import torch
import toy
from safetensors.torch import load_file, save_file
from sklearn.linear_model import LogisticRegression

import empirical
from empirical.data import decoding, feature_cache
from empirical.data.cache_usage import cache_entries
from empirical.runs.plan import plan
from empirical.training import linear_head
from empirical.training.inputs import Batches
from spood.app import main

DETECTORS = """
from empirical.detectors import Detector

class Length(Detector):
    def score(self, out):
        return out.features.norm(dim=1)

class Bright(Detector):
    def score(self, out):
        return out.x.flatten(1).mean(1)
"""


@pytest.fixture
def settings(tmp_path, monkeypatch):
    monkeypatch.setenv("SPOOD_CACHE", str(tmp_path / "cache"))
    torch.manual_seed(0)
    save_file(toy.net(7).state_dict(), tmp_path / "start.safetensors")
    manifest = toy.write_manifest(tmp_path / "data")
    return toy.settings(manifest, probe=True, weights=str(tmp_path / "start.safetensors"), detectors=("energy", "knn"))


@pytest.fixture
def embedded(monkeypatch):
    """How many images each call of the backbone embedded."""
    counts, fill = [], feature_cache._fill

    def counting(store, images, embed):
        fill(store, images, lambda some: counts.append(len(some)) or embed(some))

    monkeypatch.setattr(feature_cache, "_fill", counting)
    return counts


def plain_network(settings, run):
    model, head = toy.net(2).eval(), load_file(run.weights_file)
    model.load_state_dict(load_file(settings.weights) | {f"13.{name}": head[name] for name in ("weight", "bias")})
    return model


def inputs(settings, split):
    task = plan(settings, "unused").task
    images = getattr(task, split)
    return torch.cat([batch.x for batch in Batches(images, task.preprocessing, torch.device("cpu"))]), images.y


@pytest.mark.parametrize("objective", ["erm", "gdro", "dann"])
def test_the_stored_logits_are_those_of_the_unchanged_backbone_under_the_head(settings, tmp_path, objective):
    run = empirical.run(replace(settings, objective=objective), tmp_path)
    expected = plain_network(settings, run)(inputs(settings, "test")[0]).detach()
    np.testing.assert_allclose(run.test.outputs.logits, expected, atol=1e-4 * float(expected.abs().max()))
    assert run.accuracy > 0.8


def test_the_head_is_that_of_logistic_regression(settings, tmp_path):
    """Weight decay on both of two logits is half as much on their difference."""
    run = empirical.run(replace(settings, epochs=1500, batch_size=160, lr=0.02, weight_decay=0.5), tmp_path)
    model, (x, y) = plain_network(settings, run), inputs(settings, "train")
    features = model[:-1](x).detach().double().numpy()
    centred = features - features.mean(0)
    scaled = np.c_[linear_head.LENGTH * centred / np.sqrt((centred**2).sum(1).mean()), np.ones(len(y))]
    other = LogisticRegression(C=2 / (0.5 * len(y)), fit_intercept=False, tol=1e-9).fit(scaled, y)
    np.testing.assert_allclose(np.diff(model(x).detach())[:, 0], other.decision_function(scaled), atol=2e-3)


def test_each_image_is_embedded_once_whatever_the_seed_objective_or_manifest(settings, tmp_path, embedded, monkeypatch):
    empirical.run(settings, tmp_path)
    assert sum(embedded) == 328
    with monkeypatch.context() as patch:
        patch.setattr(decoding, "_resize", lambda *_: pytest.fail("decoded again"))
        others = empirical.grid(
            replace(settings, detectors=("sprod@frozen", "react")), seed=[1, 2], objective=["irm", "cdann"]
        )
        assert len(empirical.sweep(others, tmp_path).runs) == 4
    toy.picture(np.random.default_rng(99), 0, 0).save(tmp_path / "data" / "0.png")
    empirical.run(settings, tmp_path)
    assert sum(embedded) == 329


def test_other_weights_or_preprocessing_never_get_the_cached_features(settings, tmp_path, embedded):
    empirical.run(settings, tmp_path)
    empirical.run(replace(settings, mean=(0.3,)), tmp_path)
    save_file(toy.net(7).state_dict(), settings.weights)
    empirical.run(settings, tmp_path)
    assert sum(embedded) == 3 * 328


def test_every_detector_scores_as_on_the_whole_network(settings, tmp_path):
    (tmp_path / "mine.py").write_text(DETECTORS)
    names = ("msp", "mahalanobis++", "vim", "odin", "gram", f"{tmp_path}/mine.py:Length", f"{tmp_path}/mine.py:Bright")
    run = empirical.run(replace(settings, detectors=names, taps=("2", "5")), tmp_path)
    found = empirical.detect(run, [tmp_path / "data" / "220.png"])
    assert len(found) == len(names)
    assert {row.detector: row.score for row in found} == pytest.approx(
        {name: run.test.scores(name)[0] for name in run.detectors}, rel=1e-3, abs=1e-3
    )


def test_a_users_feature_detector_needs_no_image(settings, tmp_path):
    (tmp_path / "mine.py").write_text(DETECTORS)
    empirical.run(settings, tmp_path)
    for entry in cache_entries():
        if entry.kind == "pixels":
            shutil.rmtree(entry.path)
    empirical.run(replace(settings, seed=1, detectors=(f"{tmp_path}/mine.py:Length",)), tmp_path)
    assert "pixels" not in {entry.kind for entry in cache_entries()}


def test_only_an_adversary_gets_a_map_to_shape_and_altered_images_are_refused(settings, tmp_path, embedded):
    task = plan(settings, tmp_path).task
    shaping = [
        name
        for name in ("erm", "irm", "rex", "gdro", "reweight", "dann", "cdann")
        if linear_head.shapes_features(name, task)
    ]
    assert shaping == ["dann", "cdann"]
    with pytest.raises(empirical.InputError, match="alters the images"):
        empirical.run(replace(settings, objective="ascood"), tmp_path)
    assert not embedded


def test_a_backbone_that_was_replaced_is_refused(settings, tmp_path):
    run = empirical.run(settings, tmp_path)
    save_file(toy.net(7).state_dict(), settings.weights)
    with pytest.raises(empirical.InputError, match="no longer the backbone"):
        empirical.detect(run, [tmp_path / "data" / "0.png"])


def test_embedding_resumes_where_it_was_stopped(settings, tmp_path, embedded, monkeypatch):
    monkeypatch.setattr(feature_cache, "CHUNK", 100)
    put = feature_cache._Store.put
    with monkeypatch.context() as patch:
        patch.setattr(feature_cache._Store, "put", lambda *a: put(*a) if len(embedded) < 3 else 1 / 0)
        assert empirical.sweep([settings], tmp_path).failures
    empirical.run(settings, tmp_path)
    assert embedded == [100, 100, 100, 100, 28]


def test_the_cache_is_listed_and_pruned_by_last_use(settings, tmp_path, monkeypatch, capsys):
    def cache(*options):
        monkeypatch.setattr(sys, "argv", ["spood", "cache", "--json", *options])
        with pytest.raises(SystemExit):
            main()
        return {entry["kind"] for entry in json.loads(capsys.readouterr().out)["entries"]}

    empirical.run(settings, tmp_path)
    (tmp_path / "cache" / "notes.txt").write_text("not spood's")
    assert {"pixels", "features"} <= cache()
    for entry in cache_entries():
        os.utime(entry.path, (time.time() - 40 * 86_400,) * 2)
    empirical.run(replace(settings, seed=1), tmp_path)
    assert "features" in cache("--prune", "30") and "pixels" not in cache()
    assert not cache("--prune", "0") and (tmp_path / "cache" / "notes.txt").exists()
