"""A stored number is reused only if what made it is unchanged, and a stored run imports only what the user trusts."""

import json
import os
import random
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
import toy
from users_project import Project

import empirical
from empirical import InputError
from empirical.analysis.difference import paired_difference
from empirical.report.page import write_report
from empirical.training.trainer import Trainer

EDITS = [
    "layers.py",
    "shades/curve.py",
    "norms.py",
    "gain",
    "centre",
    "scale",
    "weights",
    "0.png",
    "130.png",
    "165.png",
]
OPTIONS = {"half": ["all", "dev"], "seed": [0, 1], "nonspurious_ood": [None, ()], "head": [None, "head"]}


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


def make(project, out, audit=False, **changes):
    return (empirical.evaluate if audit else empirical.run)(project.settings(audit, **changes), out)


def numbers(run):
    scores = {name: [each.scores(name).tolist() for each in (run.test, *run.ood.values())] for name in run.detectors}
    return (
        run.summary() | dict.fromkeys(["path", "objective", "seed"]),
        scores,
        {name: each.threshold for name, each in run.detectors.items()},
    )


def detected(run, project, **options):
    return [row.score for row in empirical.detect(run, [project.folder / "112.png"], device="cpu", **options)]


def first_test_scores(run):
    return pytest.approx([run.test.scores(name)[0] for name in run.detectors], rel=1e-4)


@pytest.mark.parametrize("audit", [False, True])
def test_after_any_edits_the_result_is_that_of_an_empty_folder_and_cache(project, tmp_path, monkeypatch, audit):
    """The fresh result comes from a copy of the project too, so that nothing that is imported can be shared."""
    rng, options, manifest = random.Random(audit), {}, project.folder / "toy.csv"
    steps = [*EDITS, *OPTIONS, "retype", *rng.sample(EDITS, 4)]
    rng.shuffle(steps)
    make(project, tmp_path / "runs", audit)
    for number, step in enumerate(steps):
        if step in OPTIONS:
            options[step] = OPTIONS[step][1]
        elif step == "retype":
            manifest.write_text(manifest.read_text().replace(",spurious,,s1", ",nonspurious,other,s1"))
        else:
            project.edit(step, 1.0 if step in steps[:number] else rng.choice([0.5, 1.5, 2.0]))
        reused = make(project, tmp_path / "runs", audit, **options)
        with monkeypatch.context() as patch:
            patch.setenv("SPOOD_CACHE", str(tmp_path / f"cache-{number}"))
            copy = Project.__new__(Project)
            copy.folder = shutil.copytree(project.folder, tmp_path / f"copy-{number}")
            assert numbers(reused) == numbers(make(copy, tmp_path / f"fresh-{number}", audit, **options)), step


def test_undoing_an_edit_finds_the_first_run_and_the_two_are_never_averaged(project, tmp_path, monkeypatch):
    first = make(project, tmp_path)
    project.edit("gain", 2.0)
    others = [make(project, tmp_path, seed=seed) for seed in (0, 1)]
    with pytest.raises(InputError, match="2 settings"):
        paired_difference([first, others[1]], "energy", "Mine", "spurious")
    assert paired_difference(others, "energy", "Mine", "spurious")["auroc"].seeds == 2
    project.edit("gain", 1.0)
    monkeypatch.setattr(Trainer, "steps", lambda *_: pytest.fail("trained again"))
    assert make(project, tmp_path).path == first.path != others[0].path


def test_a_change_that_no_file_shows_is_seen_in_the_logits(project, tmp_path, monkeypatch):
    (project.folder / "layers.py").write_text("import os\ndef bend(x):\n    return x * float(os.environ['GAIN'])\n")
    monkeypatch.setenv("GAIN", "1")
    before = make(project, tmp_path, audit=True)
    monkeypatch.setenv("GAIN", "2")
    np.testing.assert_allclose(make(project, tmp_path, audit=True).test.outputs.logits, 2 * before.test.outputs.logits)
    with pytest.raises(InputError, match="computes has changed"):
        empirical.add_detectors([before], ["msp"])


@pytest.mark.parametrize("edit", ["layers.py", "shades/curve.py", "gain", "norms.py", "centre"])
def test_detect_and_score_refuse_code_that_has_changed(project, tmp_path, edit):
    run = make(project, tmp_path, audit=True)
    project.edit(edit, 2.0)
    with pytest.raises(InputError, match=r"has changed|was edited"):
        detected(run, project)
    if edit not in ("norms.py", "centre"):
        with pytest.raises(InputError, match="has changed"):
            empirical.add_detectors([run], ["msp"])
    project.edit(edit, 1.0)
    assert detected(run, project) == first_test_scores(run)


@pytest.mark.parametrize("edit", ["layers.py", "shades/curve.py"])
def test_a_run_of_the_first_release_is_checked_on_its_images(project, tmp_path, edit):
    run = make(project, tmp_path, audit=True)
    run.record_file.write_text(json.dumps({k: v for k, v in run.record.items() if k not in ("code", "folder")}))
    (run,) = empirical.open_runs(run.path)
    assert detected(run, project) == first_test_scores(run)
    project.edit(edit, 2.0)
    with pytest.raises(InputError, match="has changed"):
        detected(run, project, trust_code=True)


def test_an_audit_of_the_first_release_that_chose_between_two_networks_is_refused(project, tmp_path, monkeypatch):
    raw = torch.load(project.folder / "weights.pt")
    ema = {name: 2 * value for name, value in raw.items()}
    torch.save({"state_dict": raw, "state_dict_ema": ema}, project.folder / "weights.pt")
    with monkeypatch.context() as patch:
        patch.setattr(torch, "load", lambda *_, **__: raw)
        run = make(project, tmp_path, audit=True)
    run.record_file.write_text(json.dumps({key: value for key, value in run.record.items() if key != "code"}))
    with pytest.raises(InputError, match="state_dict_ema"):
        make(project, tmp_path, audit=True)


def test_two_projects_with_modules_of_one_name_each_use_their_own(project, tmp_path):
    other = Project(tmp_path / "other")
    other.edit("layers.py", 3.0)
    runs = [make(each, each.folder / "runs", audit=True) for each in (project, other)]
    assert not np.allclose(runs[0].test.outputs.logits, runs[1].test.outputs.logits, atol=0.01)
    for run in empirical.add_detectors(runs, ["energy@temperature=1"]):
        np.testing.assert_allclose(
            run.test.scores("energy@temperature=1"), np.logaddexp(*run.test.outputs.logits.T), 1e-5
        )


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_a_project_that_moves_with_its_runs_uses_the_files_beside_them(project, tmp_path, monkeypatch, move):
    name = make(project, project.folder / "runs").path.name
    move(project.folder, tmp_path / "elsewhere")
    if project.folder.exists():
        project.edit("layers.py", 3.0)
    project.folder = tmp_path / "elsewhere"
    monkeypatch.setattr(Trainer, "steps", lambda *_: pytest.fail("trained again"))
    (run,) = empirical.open_runs(project.folder)
    assert detected(run, project) == first_test_scores(run)
    assert empirical.add_detectors([run], ["msp"])[0].results
    assert make(project, project.folder / "runs", detectors=("knn",)).path.name == name


def test_a_run_from_elsewhere_imports_nothing_until_it_is_trusted(project, tmp_path, monkeypatch):
    mark = tmp_path / "ran"
    for name in ("net.py", "prepare.py", "mine.py"):
        (project.folder / name).write_text(
            (project.folder / name).read_text() + f"\nopen({str(mark)!r}, 'w').close()\n"
        )
    make(project, project.folder / "runs", lr=1e-9)  # so that some OOD is accepted, and has pictures
    project.folder = shutil.move(project.folder, tmp_path / "received")
    mark.unlink()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    monkeypatch.chdir(project.folder)
    (run,) = empirical.open_runs("runs")
    for attempt in (lambda: detected(run, project), lambda: empirical.add_detectors([run], ["msp"])):
        with pytest.raises(InputError, match="--trust-code"):
            attempt()
    assert "--trust-code" in write_report([run], tmp_path / "report", private_pictures=True).read_text()
    assert not mark.exists()
    assert detected(run, project, trust_code=True) == first_test_scores(run) == detected(run, project)


def test_a_run_cannot_name_a_librarys_function_either(toy_manifest, tmp_path):
    run = empirical.run(toy.settings(toy_manifest, epochs=1), tmp_path)
    run.record["settings"]["arch"], run.record["code"] = "this:s", {}
    with pytest.raises(InputError, match="--trust-code"):
        empirical.detect(replace(run), [toy_manifest.with_name("0.png")])
    assert "this" not in sys.modules


@pytest.mark.parametrize("label", ["", "renamed"])
def test_ood_rows_whose_type_is_corrected_are_shown_once(project, tmp_path, label):
    make(project, tmp_path, audit=True)
    manifest = project.folder / "toy.csv"
    manifest.write_text(manifest.read_text().replace(",spurious,,", f",nonspurious,{label},"))
    make(project, tmp_path, audit=True)
    (run,) = empirical.open_runs(tmp_path)
    assert {ood.type for ood in run.ood.values()} == {"nonspurious"}
    assert sum(each.n_ood for each in empirical.add_detectors([run], ["msp"])[0].results) == 48


def test_sets_of_earlier_requests_stay(project, tmp_path):
    make(project, tmp_path, audit=True)
    make(project, tmp_path, audit=True, spurious_ood=())
    assert list(empirical.open_runs(tmp_path)[0].ood) == ["spurious", "nonspurious"]


def test_a_fitted_detector_that_is_deleted_is_fitted_again(project, tmp_path):
    run = make(project, tmp_path, audit=True)
    run.fitted_file(run.detectors["Mine"].key).unlink()
    with pytest.raises(InputError, match="repeat the run"):
        detected(run, project)
    assert detected(make(project, tmp_path, audit=True), project) == first_test_scores(run)


def test_labels_and_file_names_print_on_a_terminal_that_lacks_their_letters(project, tmp_path):
    manifest = project.folder / "toy.csv"
    manifest.write_text(manifest.read_text().replace(",c0,", ",猫,"), encoding="utf-8")
    run = make(project, tmp_path, audit=True, classes=("猫", "c1"))
    latin = shutil.copy(project.folder / "0.png", tmp_path / os.fsdecode(b"caf\xe9.png"))
    line = [sys.executable, "-m", "spood", "empirical", "detect", run.path, latin]
    printed = subprocess.check_output(line, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert b"\\u732b" in printed and b"caf" in printed
