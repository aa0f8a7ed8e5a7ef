"""Sharing passes, building from names, and users' own detectors."""

import random
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from detector_kit import batched, fitted, images, scores, subject_of, trained
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from empirical.detectors import Detector, Pass, Scorer, Subject, build, fit, score
from empirical.models.randomness import drawn_so_far
from empirical.names import DETECTORS, PAPER_DETECTORS
from theory.support.errors import InputError

X = images(10, seed=2)[0]


class Counted(list):
    passes = 0

    def __iter__(self):
        self.passes += 1
        return super().__iter__()


def returning(function):
    return type("Mine", (Detector,), {"score": lambda self, out: function(out)})()


@pytest.mark.parametrize(
    ("specs", "passes"),
    [
        ([], (0, 0)),
        (["msp", "energy", "odin", "ash"], (0, 0)),
        (["knn", "sprod@frozen", "mahalanobis@last", "vim"], (1, 0)),
        ([*PAPER_DETECTORS, "knn"], (1, 1)),
    ],
)
def test_a_set_is_read_once_or_not_at_all(specs, passes):
    train, val = Counted(batched(images(120, seed=0))), Counted(batched(images(60, seed=1)))
    scored = fit({spec: build(spec) for spec in specs}, subject_of(trained()), train, val)
    assert (train.passes, val.passes) == passes
    assert (scored is not None) == bool(val.passes)


def test_only_odin_runs_the_model_again():
    model, calls = trained(), []
    subject = Subject(model, taps=["late"], head="fc", frozen=lambda: pytest.fail("No detector reads it."))
    detectors = {spec: fitted(spec, subject)[spec] for spec in [*PAPER_DETECTORS, "knn", "react"]}
    model.register_forward_hook(lambda *_: calls.append(1))
    score(detectors, subject, X)
    assert len(calls) == 2


def test_large_batches_are_split_and_their_maps_let_go(monkeypatch):
    monkeypatch.setitem(sys.modules[fit.__module__].VALUES_AT_ONCE, "cpu", 4 * X[0].numel())
    seen = []

    def watch(out):
        assert len(out.x) <= 4 and not any(maps() is not None for maps in seen)
        seen.append(weakref.ref(out.taps["early"]))
        return out.x[:, 0, 0, 0]

    detector = returning(watch)
    detector.needs = ("taps", "gradient")
    assert np.array_equal(scores({"mine": detector}, subject_of(trained()), X), X[:, 0, 0, 0])


def test_a_data_loader_and_a_few_lines():
    loader = DataLoader(TensorDataset(*images(120, seed=0)[:2]), batch_size=32)
    scorer, subject = Scorer("knn@k=5", trained(), head="fc").fit(loader), subject_of(trained())
    assert np.array_equal(scorer.score(X), scores(fitted("knn@k=5", subject), subject, X))
    assert scorer.score(loader).shape == (120,)


def test_a_detector_may_look_at_each_set_several_times():
    class Patient(Detector):
        def passes(self, subject):
            self.seen = []
            for split in "val", "train", "train", "val":
                self.seen.append(int(sum((yield Pass(split, lambda out: out.env.sum())))))

        def score(self, out):
            return out.logits[:, 0]

    train, val, detectors = images(120, seed=0), images(60, seed=1), {"mine": Patient(), "gram": build("gram")}
    scored = fit(detectors, subject_of(trained()), batched(train), batched(val))
    assert detectors["mine"].seen == [columns[2].sum() for columns in (val, train, train, val)]
    assert np.array_equal(scored.scores["mine"], scored.logits[:, 0])


def test_a_users_file_is_built_fitted_and_saved(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from empirical.detectors import Detector\n"
        "class Centre(Detector):\n"
        "    def __init__(self, p=2): self.p = p\n"
        "    def fit(self, train):\n"
        "        self._means = {int(c): train.features[train.y == c].mean(0) for c in train.y.unique()}\n"
        "        self.scale = [train.features.std(), train.logits.numpy().std(), (1.5, 'text', None)]\n"
        "    def score(self, out):\n"
        "        return -((out.features - self._means[1]) / self.scale[0]).norm(self.p, dim=1).numpy()\n"
    )
    spec, subject = f"{tmp_path}/mine.py:Centre@p=1@frozen", subject_of(trained())
    detectors = fitted(spec, subject)
    loaded = build(spec).load_state(detectors[spec].state())
    assert loaded.scale == detectors[spec].scale and loaded.scale[0].shape == ()
    assert np.array_equal(scores({spec: loaded}, subject, X), scores(detectors, subject, X))


class Noisy(Detector):
    """Draws from every global generator, at every stage."""

    def __init__(self):
        self.drawn = [self.noise()]

    def noise(self):
        return torch.rand(()).item() + np.random.rand() + random.random()  # noqa: NPY002

    def passes(self, subject):
        self.drawn += yield Pass("train", lambda out: self.noise() + float(out.logits[0, 0]))
        self.drawn.append(self.noise())

    def score(self, out):
        return out.logits[:, 0] + sum(self.drawn) + self.noise()


def test_random_numbers_depend_on_no_other_detector_and_leave_the_callers_alone():
    subject, val, results = subject_of(trained()), batched(images(60, seed=1)), []
    train = DataLoader(TensorDataset(*images(120, seed=0)), batch_size=32, shuffle=True)
    for others in [], [f"{__file__}:Noisy", "contrast", "gram", "knn@frozen"]:
        torch.rand(1), np.random.rand(), random.random()  # noqa: NPY002
        before = drawn_so_far()
        detectors = {spec: build(spec) for spec in others} | {"mine": build(f"{__file__}:Noisy")}
        on_the_way = fit(detectors, subject, train, val)
        results.append(score(detectors, subject, val).scores["mine"])
        assert drawn_so_far() == before
    assert np.array_equal(*results) and np.array_equal(on_the_way.scores["mine"], results[0])
    assert len(set(detectors["mine"].drawn)) == 6


def test_a_detector_that_fails_can_be_left_behind():
    subject, failed = subject_of(trained()), {}
    detectors = {"knn": build("knn@k=500"), "gram": build("gram"), "wide": returning(lambda out: out.logits)}
    val = fit(detectors, subject, batched(images(120, seed=0)), batched(images(60, seed=1)), failed)
    assert list(val.scores) == ["gram"] and list(failed) == ["knn", "wide"]
    alone = scores(fitted("gram", subject), subject, X)
    assert np.array_equal(score(detectors, subject, X, failed).scores["gram"], alone)


def test_a_detector_that_cannot_be_saved_still_scores():
    detector = returning(lambda out: out.logits[:, 0])
    detector.helper = nn.ReLU()
    assert len(scores({"mine": detector}, Subject(trained()), X)) == 10
    with pytest.raises(InputError, match="Mine cannot be saved: its attribute 'helper' is a ReLU"):
        detector.state()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda out: out.logits, r"shape \(10,\), not shape \(10, 3\)"),
        (lambda out: out.logits.sum(), r"not shape \(\)"),
        (lambda out: None, "not NoneType"),
        (lambda out: out.logits[:, 0] * torch.nan, "NaN for 10 of 10"),
        (lambda out: out.logits.mul_(2)[:, 0], "Work on a clone"),
        (lambda out: out.features.norm(dim=1), "name it as `head`"),
        (lambda out: out.ascend(lambda each: each.logits, 0.1), "list 'gradient'"),
    ],
)
def test_a_faulty_detector_is_told_what_is_wrong(function, message):
    with pytest.raises(InputError, match=message):
        score({"mine": returning(function)}, Subject(torch.nn.Sequential(trained(), torch.nn.Tanh())), X)


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        ([], "gave no images"),
        ([X], r"\(images, labels\)"),
        ([{"image": X}], r"\(images, labels\)"),
        ([(X, torch.zeros(10))], "10 integers"),
        ([(X, torch.zeros(10, 3, dtype=torch.long))], "10 integers"),
        ([(X.byte(), torch.zeros(10, dtype=torch.long))], "normalised floats"),
    ],
)
def test_bad_batches_are_refused(batches, message):
    with pytest.raises(InputError, match=message):
        fit({"sprod": build("sprod")}, subject_of(trained()), batches)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("nearest", "Choose from: msp"),
        ("knn@n=3", "options: k, frozen"),
        ("msp@k=3", "options: none"),
        ("knn@k=0", "positive whole number, not 0"),
        ("knn@k=2.5", "positive whole number"),
        ("knn@k", "not True"),
        ("odin@eps=big", "positive number or 0"),
        ("odin@temperature=1e999", "positive number"),
        ("mahalanobis@last=no", "true or false"),
        ("energy@frozen", "cannot be used with @frozen"),
        ("react@frozen", "cannot be used with @frozen"),
        ("react@percentile=90", "fraction"),
        ("react@k=3", "Choose from: percentile"),
        ("she@k=3", "no options"),
        ("ash@variant=x", "ash-s"),
        ("json:JSONDecoder", "is no detector"),
        ("empirical.detectors.detector:Detector", "define `score`"),
    ],
)
def test_bad_names_and_options_are_refused(spec, message):
    with pytest.raises(InputError, match=message):
        build(spec)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pytorch_ood.detector", None)
    with pytest.raises(InputError, match="pip install pytorch-ood"):
        build("vim")


def test_borrowed_detectors_check_the_head():
    model = trained()
    with pytest.raises(InputError, match="does not turn its input into the logits"):
        Scorer("ash", model, head="dropout").score(X)
    model.fc = nn.Sequential(nn.LayerNorm(32), model.fc)
    assert "plain linear head" in build("vim").ruled_out(subject_of(model), True, True)
    assert len(Scorer("ash", model, head="fc").score(X)) == 10


def test_naming_detectors_loads_no_torch():
    code = "import sys; from empirical.settings import Settings; Settings(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_manual_lists_every_detector():
    manual = (Path(__file__).parents[2] / "docs" / "detectors.md").read_text(encoding="utf-8")
    assert [name for name in DETECTORS if f"`{name}`" not in manual] == []
