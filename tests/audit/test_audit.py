"""`spood audit` from end to end, with the real backbone, on class folders of discs whose background gives them away."""

import csv
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from safetensors.torch import save_file
from torch import nn

import empirical
from empirical.auditing.scope import ON_A_MODEL, SAMPLE, scope_of
from empirical.detectors import build
from empirical.discovery import backbone
from spood.app import main

SIDE, CLASSES = 48, ("<b>white", "red, 'or' $pink")
BACKGROUNDS, OBJECTS = [(40, 140, 40), (40, 40, 140)], [(255, 255, 255), (255, 0, 0)]
GROUPS = {"train": [[26, 4], [4, 26]], "val": [[8, 2], [2, 8]], "test": [[20, 20], [20, 20]]}
# Green and blue add up to the same on both backgrounds, and to more on a white disc than on a red one.
READS = {"backgrounds": [0, -3, -1], "objects": [0, -1, -1]}
NETWORK = {"input_size": SIDE, "mean": (0,), "std": (1,), "classes": CLASSES, "device": "cpu"}
REDNESS = """
from empirical.detectors import Detector

class Redness(Detector):
    def score(self, out):
        return (out.x[:, 0].amax((1, 2)) > 0.9) + 1e-3 * out.x[:, 1, 0, 0].sin()

class Fitted(Redness):
    needs = ("emptied",)
"""


def linear(num_classes):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, num_classes))


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """A file's name ends in its environment."""
    folder, rng = tmp_path_factory.mktemp("audit") / "my photos", np.random.default_rng(1)
    for split, counts in GROUPS.items():
        for y, env in np.ndindex(2, 2):
            (place := folder / split / CLASSES[y]).mkdir(parents=True, exist_ok=True)
            for index in range(counts[y][env]):
                blotches = rng.normal(BACKGROUNDS[env], 12, (12, 12, 3)).clip(0, 255).astype(np.uint8)
                image = Image.fromarray(blotches).resize((SIDE, SIDE), Image.Resampling.BILINEAR)
                draw, centre = ImageDraw.Draw(image), rng.integers(19, 29, 2)
                draw.circle(centre.tolist(), 9, OBJECTS[y], outline="black")
                for dot in centre + rng.integers(-5, 6, (2, 2)):  # or the discs would be near-duplicates
                    draw.circle(dot.tolist(), 2, "black")
                image.save(place / f"{index}-{env}.png")
    for name, weights in READS.items():
        weight, bias = torch.tensor([[0.0, 0, 0], weights]), torch.tensor([0, -0.355 * sum(weights)])
        save_file({"2.weight": weight, "2.bias": bias}, folder.parent / f"{name}.safetensors")
    (folder.parent / "mine.py").write_text(REDNESS)
    return folder


def audit(photos, reads, **more):
    given = {"weights": photos.parent / f"{reads}.safetensors", "out": photos.parent / "out"} | NETWORK | more
    return empirical.audit(photos, f"{__file__}:linear", **given)


@pytest.fixture(scope="module")
def relying(photos):
    return audit(photos, "backgrounds")


@pytest.fixture
def spood(monkeypatch, capsys):
    def call(line):
        monkeypatch.setattr(sys, "argv", shlex.split(line))
        with pytest.raises(SystemExit) as exit_:
            main()
        return exit_.value.code or 0, *capsys.readouterr()

    return call


def test_a_reader_of_backgrounds_is_found_out_from_class_folders_alone(relying):
    found = json.loads(json.dumps(relying.to_json(), allow_nan=False))
    assert found["verdict"] == "relies" and found["follow_rate"] > 0.9
    assert found["worst_group_accuracy"] == relying.findings.worst_group.accuracy == 0
    assert found["in_place"] == {"accuracy": 1, "images": 40} and found["out_of_place"] == {"accuracy": 0, "images": 40}
    assert {row["detector"] for row in found["results"]} | set(found["ruled_out"]) == set(ON_A_MODEL)
    assert empirical.open_runs(found["run"])[0].accuracy == found["accuracy"]
    with Path(found["environments"]).open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == np.sum(list(GROUPS.values())) and all(Path(row["path"]).is_file() for row in rows)
    assert len({(row["path"][-5], row["env"]) for row in rows}) == len({row["env"] for row in rows}) == 2


def test_the_page_alone_holds_no_picture_unless_asked(photos, relying):
    apart = audit(photos, "backgrounds").page.read_text()
    addresses = re.findall(r'<img src="([^"]+)"', apart)
    assert "base64" not in apart and len(addresses) > 30
    assert {relying.page.parent / each for each in addresses} == set(relying.page.parent.glob("pictures/*"))

    inside = audit(photos, "backgrounds", pictures=True).page.read_text()
    assert inside.count('<img src="data:image/jpeg;base64,') == inside.count("<img") == len(addresses)
    assert not list(relying.page.parent.glob("pictures/*"))


def test_the_page_opens_with_the_verdict_and_speaks_plainly(relying):
    page = relying.page.read_text()
    body = re.sub(r"<pre>.*</pre>|--spurious-ood|--objective", "", page.partition("<body>")[2])
    assert body.index(relying.findings.verdict.sentence[:30]) < body.index("<img")
    assert " ".join(re.findall(r'<h2 id="(\w+)"', body)) == "environments classless groups detectors next evidence"
    assert "<b>" not in page and "&lt;b&gt;white" in page
    assert not re.findall(r"FPR95|AUROC|\bOOD\b|\bID\b|logit|objective|seed|Theorem|β", body)
    assert str(relying.page.parent.parent.parent) not in body


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_draws_the_pictures_beside_the_page(photos, relying, tmp_path):
    page = audit(photos, "backgrounds").page
    probe = "document.body.dataset.drawn = [...document.images].filter(image => image.naturalWidth).length"
    text = page.read_text().replace("<head>", f"<head><script>addEventListener('load', () => {{{probe}}})</script>")
    (probed := page.with_name("probed.html")).write_text(text)
    options = "--headless --no-sandbox --disable-gpu --disable-background-networking --disable-component-update"
    line = ["chromium", *options.split(), f"--user-data-dir={tmp_path}", "--dump-dom", probed.as_uri()]
    built = subprocess.run(line, capture_output=True, text=True, check=True, timeout=120).stdout
    assert f'data-drawn="{text.count("<img")}"' in built


def test_the_next_command_for_a_short_cut_runs_and_mends_the_worst_group(photos, relying, spood):
    assert "empirical export" in relying.next_step.command and "keeps the short-cut" in relying.next_step.reason
    unguarded = audit(photos, "backgrounds", detectors=("msp",), out=photos.parent / "unguarded")
    code, out, _ = spood(f"{unguarded.next_step.command} --json")
    assert code == 0 and json.loads(out)["worst_group_accuracy"] > 0.8


def test_a_second_model_reuses_the_discovery_and_gets_a_detector_that_works(photos, relying, spood, monkeypatch):
    monkeypatch.setattr(backbone, "tokens", None)
    mine = photos.parent / "mine.py"
    done = audit(photos, "objects", detectors=(f"{mine}:Fitted", f"{mine}:Redness"))
    assert (done.verdict, done.recommended) == ("no_evidence", "Redness")
    assert done.page != relying.page and done.environments.read_bytes() == relying.environments.read_bytes()
    assert [each.accepted for each in done.findings.detectors if each.detector == "Fitted"] == [{}]
    code, out, _ = spood(f"{done.next_step.command} --json")
    assert code == 0 and empirical.Guard.load(json.loads(out)["path"]).facts.detector == "Redness"


def test_without_a_model_the_data_is_audited_and_the_answer_comes_first(photos, relying, spood, tmp_path):
    code, out, _ = spood(shlex.join(["spood", "audit", str(photos), "--input-size", "48", "--out", str(tmp_path)]))
    assert code == 0 and out.partition("\n")[0] in ("The data teaches a short-cut.", "No short-cut found in the data.")
    assert "add --model" in " ".join(out.split())
    assert spood(out.splitlines()[-1])[0] == 0


def test_a_sample_is_owned_up_to_and_the_next_command_takes_more(toy_manifest, spood, tmp_path):
    """With environment labels and real OOD images, nothing has to be found."""
    done = empirical.audit(toy_manifest, sample=40, input_size=32, out=tmp_path, detectors=("msp",))
    assert not done.run.settings.discover_envs and sorted(done.run.ood) == ["nonspurious", "spurious"]
    assert re.search(r"a sample of 4\d of the 280 images.*--sample 280", " ".join(done.notes))
    code, out, _ = spood(f"{done.next_step.command} --json")
    assert code == 0 and "a sample of 16" in " ".join(json.loads(out)["notes"])


def test_defaults_follow_what_the_data_has(photos, toy_manifest):
    bare, labelled = (scope_of({"dataset": data}).settings for data in (photos, toy_manifest))
    assert (bare.discover_envs, bare.spurious_ood, bare.sample, bare.probe) == (True, ("emptied",), SAMPLE, True)
    assert (labelled.discover_envs, labelled.spurious_ood) == (False, ("spurious",))
    assert scope_of({"dataset": toy_manifest, "discover_envs": True}).settings.spurious_ood == ("spurious", "emptied")
    built_in = scope_of({"dataset": "colormnist", "data_dir": photos}).settings
    assert (built_in.sample, built_in.spurious_ood) == (SAMPLE, ("unseen-digits",))
    assert "noise" in built_in.nonspurious_ood and "svhn" not in built_in.nonspurious_ood  # which is not on disk


def test_no_default_detector_takes_gradients_or_is_fitted_against_emptied_images():
    assert not {need for name in ON_A_MODEL for need in build(name).needs} & {"gradient", "emptied"}


def test_results_are_not_written_among_the_classes(photos):
    with pytest.raises(empirical.InputError, match="--out"):
        empirical.audit(photos, out=photos / "audits")


def test_the_report_takes_the_audits_verdict_and_calls_the_control_what_it_is(relying, spood, tmp_path):
    assert spood(shlex.join(["spood", "report", str(relying.run.path), "--out", str(tmp_path)]))[0] == 0
    page = (tmp_path / "report.html").read_text()
    assert relying.findings.verdict.sentence[:60] in page and "The network relies" not in page
    assert "inpainting" in page and "resizing" not in page.lower()
