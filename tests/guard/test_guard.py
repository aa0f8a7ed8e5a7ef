"""Guards are exported from one small run, and held against `detect`."""

import io
import json
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest
import torch
import toy
from PIL import Image
from safetensors.torch import save_file

import empirical
from empirical import Guard, InputError
from empirical.data.preprocessing import Preprocessing, resizer
from empirical.guarding.agreement import Expected, compare
from empirical.guarding.folder import resizing_facts
from spood.app import main

ROOT = Path(__file__).parents[2]
CASES = ROOT / "tests" / "cases"
EXPORTED = ("mahalanobis++", "knn", "contrast", "presence")
OWN = """
from empirical.detectors import Detector

class Branching(Detector):
    def score(self, out):
        return out.logits[:, 0] if out.logits.sum() > 0 else out.logits[:, 1]
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("private-place")


@pytest.fixture(scope="module")
def run(home, toy_manifest):
    """It is fine-tuned, so `contrast` reads a second backbone; and its images are resized and then cropped."""
    torch.manual_seed(0)
    save_file(toy.net(2).state_dict(), home / "start.safetensors")
    (home / "own.py").write_text(OWN)
    given = {"arch": f"{toy.__file__}:net", "weights": home / "start.safetensors", "taps": ("2", "5")}
    detectors = (*EXPORTED, "odin", "gram", f"{home}/own.py:Branching")
    return empirical.run(toy.settings(toy_manifest, **given, resize=13, epochs=8, detectors=detectors), home / "runs")


@pytest.fixture(scope="module")
def exported(run, home):
    @cache
    def folder(detector):
        empirical.export(run, detector, home / detector, keep=0.7)
        return home / detector

    return folder


@pytest.fixture(scope="module")
def pictures(home):
    """Of many sizes; some like the task's, and some not."""
    rng, folder = np.random.default_rng(0), home / "new"
    folder.mkdir()
    for index in range(24):
        image = toy.picture(rng, *[(index % 2, index % 2), (None, 0), (None, None)][index % 3], contrast=120)
        image.resize((15 + index % 5, 15 + index % 7)).save(folder / f"{index:02}.{['png', 'jpg'][index % 2]}")
    return sorted(folder.iterdir())


@pytest.mark.parametrize("name", EXPORTED)
def test_the_guard_and_the_example_in_the_docs_give_the_verdicts_of_detect(name, run, exported, pictures, monkeypatch):
    expected = empirical.detect(run, pictures, [name], "cpu", keep=0.7)
    assert {row.accepted for row in expected} == {True, False}
    found = Guard.load(exported(name)).judge(pictures)
    assert [(row.prediction, row.accepted) for row in found] == [(row.prediction, row.accepted) for row in expected]
    for key in "score", "p_value":
        assert [getattr(row, key) for row in found] == pytest.approx([getattr(row, key) for row in expected], rel=1e-3)

    example = re.search(r"```py\n(.*?)```", (ROOT / "docs" / "guard.md").read_text(), re.DOTALL)[1]
    monkeypatch.setattr(sys, "argv", ["example.py", *pictures])
    lines = []
    exec(
        example.replace('"guard/', f'"{exported(name).as_posix()}/'),
        {"print": lambda *words: lines.append(words), "open": lambda file: io.StringIO(Path(file).read_text())},
    )
    assert [(line[1], line[3] == "accept") for line in lines] == [(row.prediction, row.accepted) for row in expected]
    assert [line[2] for line in lines] == pytest.approx([row.score for row in expected], rel=1e-3)


@pytest.mark.parametrize("name", EXPORTED)
def test_a_guard_holds_no_paths_and_owns_up_to_training_features(name, exported, home):
    for file in exported(name).iterdir():
        for text in home.name, str(ROOT), sys.prefix, '.py"', ".py:", "site-packages":
            assert text.encode() not in file.read_bytes()
    facts = json.loads((exported(name) / "guard.json").read_text())
    assert facts["training_features"] is (name != "mahalanobis++")
    assert (facts["checked"]["on"], facts["checked"]["images"], facts["size"]) == ("validation", 60, [13, 13])


def test_torch_itself_loads_the_program_and_a_second_backbone_ends_at_its_tap(exported):
    program = torch.export.load(exported("contrast") / "guard.pt2")
    assert 4 < sum("conv2d" in str(node.target) for node in program.graph.nodes) < 8
    assert all(node.users for node in program.graph.find_nodes(op="placeholder"))
    images = torch.randint(256, (1, 13, 13, 3), dtype=torch.uint8)
    torch.testing.assert_close(program.module()(images), Guard.load(exported("contrast"))(images))


def test_every_kind_of_image_is_read_as_detect_reads_its_file(run, exported, tmp_path):
    rng, guard = np.random.default_rng(0), Guard.load(exported("knn"))
    rgba, deep = rng.integers(256, size=(19, 26, 4), dtype=np.uint8), rng.integers(2**16, size=(9, 8), dtype=np.uint16)
    rgb, sideways = rgba[..., :3], Image.Exif()
    sideways[0x0112] = 6
    first = torch.tensor(rgb).permute(2, 0, 1)
    kinds = {
        "rgb.png": (Image.fromarray(rgb), [rgb, first, first / 255, rgb / 255]),
        "rgba.png": (Image.fromarray(rgba), [rgba]),
        "grey.png": (Image.fromarray(rgb[..., 0]), [rgb[..., 0], first[:1]]),
        "grey-alpha.png": (Image.fromarray(rgba[..., 2:]), [rgba[..., 2:]]),
        "palette.gif": (Image.fromarray(rgb).quantize(8), []),
        "cmyk.tif": (Image.fromarray(rgb).convert("CMYK"), []),
        "deep.png": (Image.fromarray(deep), [deep, deep[..., None].repeat(3, 2)]),
        "sideways.jpg": (Image.fromarray(rgb), []),
    }
    for name, (image, _) in kinds.items():
        image.save(file := tmp_path / name, **{"exif": sideways} if name == "sideways.jpg" else {})
    for expected in empirical.detect(run, [tmp_path], ["knn"], "cpu"):
        file, arrays = expected.path, kinds[expected.path.name][1]
        with Image.open(file) as unloaded, Image.open(file) as loaded, file.open("rb") as opened:
            loaded.load()
            for image in file, str(file), file.read_bytes(), opened, unloaded, loaded, *arrays:
                assert guard.judge(image).score == pytest.approx(expected.score, rel=1e-4), (file.name, type(image))
    assert len(guard.judge(np.stack([rgb] * 3))) == len(guard.judge(iter([rgb] * 3))) == 3 and guard.judge([]) == []


@pytest.mark.parametrize(
    ("image", "message"),
    [
        ("gone.png", "gone.png: there is no such file"),
        (b"text", "image 0: not a JPEG"),
        (torch.full((3, 9, 9), -1.0), "between 0 and 1"),
        (np.full((9, 9), np.nan), "between 0 and 1"),
        (np.zeros((9, 9), np.int64), "type is int64"),
        (np.zeros((9, 9, 9), np.uint8), "shape is"),
        (Image.new("F", (9, 9)), "no fixed range"),
        (Image.new("RGB", (0, 9)), "no pixels"),
        ([None], "it is a NoneType"),
    ],
)
def test_what_is_no_image_is_refused(image, message):
    with pytest.raises(InputError, match=message):
        Guard.load(CASES / "guard-1").judge(image)


def test_threads_can_share_a_guard(exported, pictures):
    guard = Guard.load(exported("contrast"))
    batches = [pictures[start : start + 1 + start % 4] for start in range(len(pictures))] * 3
    alone, interval = list(map(guard.judge, batches)), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            together = list(pool.map(guard.judge, batches))
    finally:
        sys.setswitchinterval(interval)
    for ours, theirs in zip(together, alone, strict=True):
        assert [row.score for row in ours] == pytest.approx([row.score for row in theirs], rel=1e-5)


def test_a_guard_is_a_module_that_training_mode_and_autocast_leave_alone():
    guard, images = Guard.load(CASES / "guard-1"), torch.randint(256, (3, 12, 12, 3), dtype=torch.uint8)
    before = guard(images)
    with torch.autocast("cpu"):
        torch.testing.assert_close(torch.nn.Sequential(guard).train()(images), before)
    with pytest.raises(InputError, match="uint8"):
        guard(images.float())
    assert {tensor.device.type for tensor in guard.to("meta").buffers()} == {"meta"}


@pytest.mark.parametrize(
    "preprocessing",
    [
        Preprocessing(resize=(9, 14), crop=8, interpolation="bicubic"),
        Preprocessing(resize=12, crop=9),
        Preprocessing(resize=12, crop=9, cropping="transformers"),
        Preprocessing(resize=12, crop=9, cropping="torchvision", interpolation="lanczos"),
    ],
)
def test_the_facts_say_how_to_resize(preprocessing):
    facts = replace(Guard.load(CASES / "guard-1").facts, **resizing_facts(preprocessing))
    for width in range(20, 30):
        image = Image.fromarray(np.random.default_rng(0).integers(256, size=(23, width, 3), dtype=np.uint8))
        assert np.array_equal(resizer(facts.resizing()).apply(image), resizer(preprocessing).apply(image))


def test_what_cannot_be_exported_is_refused_by_name_and_nothing_is_written(run, tmp_path):
    transformed = replace(
        run, record=run.record | {"preprocessing": run.record["preprocessing"] | {"transform": "a:b"}}
    )
    for each, name, keep, message in [
        (run, "odin", 0.95, "Cannot export odin: it takes a gradient"),
        (run, "gram", 0.95, "Cannot export gram"),
        (run, "Branching", 0.95, "Cannot export Branching.*branches on values"),
        (run, "energy", 0.95, "Unknown detector 'energy'"),
        (run, "knn", 0.999, "at least 999 validation images"),
        (transformed, "knn", 0.95, "Cannot export knn: --transform"),
    ]:
        with pytest.raises(InputError, match=message):
            empirical.export(each, name, tmp_path / "guard", keep)
    (tmp_path / "guard.json").write_text("mine")
    for out in tmp_path, tmp_path / "guard.json", tmp_path / "guard.json" / "below":
        with pytest.raises(InputError, match=r"holds other files|no folder"):
            empirical.export(run, "knn", out)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_a_file_that_disagrees_is_refused():
    scores = np.linspace(0, 1, 20)
    expected = Expected("validation", np.arange(20), np.c_[scores, -scores], scores)

    def giving(rows, shift=0.0, logits=1.0, threshold=0.5):
        return logits * expected.logits[rows], scores[rows] + shift, scores[rows] >= threshold

    assert compare("file", partial(giving, shift=1e-5), expected, 0.5)["largest_difference"] == pytest.approx(1e-5)
    for fault in {"shift": 0.01}, {"shift": np.nan}, {"logits": -1}, {"threshold": 0.4}:
        with pytest.raises(InputError, match="file disagrees with spood"):
            compare("file", partial(giving, **fault), expected, 0.5)


def test_the_command_exports_a_run_of_the_first_release_over_a_guard(tmp_path, monkeypatch, capsys):
    """Its data is not there."""
    out = shutil.copytree(CASES / "guard-1", tmp_path / "guard")
    (out / "notes.txt").write_text("mine")
    line = ["spood", "empirical", "export", str(CASES / "format-1"), "--detector", "energy", "--out", str(out)]
    monkeypatch.setattr(sys, "argv", line)
    with pytest.warns(UserWarning, match="checked on generated images"), pytest.raises(SystemExit) as exit_:
        main()
    assert not exit_.value.code and "no features of single training images" in capsys.readouterr().out
    assert sorted(file.name for file in out.iterdir()) == ["guard.json", "guard.onnx", "guard.pt2", "notes.txt"]
    expected = empirical.open_runs(CASES / "format-1")[0].test.scores("energy")[0]
    assert Guard.load(out).judge(CASES / "format-1" / "first-test-image.png").score == pytest.approx(expected, rel=1e-3)


def test_a_guard_of_format_1_still_judges():
    """The stored folder must never be regenerated."""
    found = Guard.load(CASES / "guard-1").judge(CASES / "format-1" / "first-test-image.png")
    expected = empirical.open_runs(CASES / "format-1")[0].test.scores("mahalanobis++")[0]
    assert found.score == pytest.approx(expected, rel=1e-3)
    assert (found.prediction, found.accepted, found.p_value) == ("c0", True, pytest.approx(0.25))


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("guard.json", lambda data: b'{"format": 2}', "has format 2; this spood reads 1. Upgrade it"),
        ("guard.json", lambda data: data[:99], "guard.json is damaged"),
        ("guard.json", lambda data: data.replace(b'"levels"', b'"other"'), "guard.json is damaged"),
        ("guard.json", lambda data: data.replace(b"bilinear", b"other"), "guard.json is damaged"),
        ("guard.pt2", lambda data: data[:-1], "guard.pt2 is damaged"),
        ("guard.pt2", None, "lacks guard.pt2"),
    ],
)
def test_a_newer_or_damaged_guard_gets_one_message(file, change, message, tmp_path):
    path = shutil.copytree(CASES / "guard-1", tmp_path / "guard") / file
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    with pytest.raises(InputError, match=message):
        Guard.load(path.parent)
