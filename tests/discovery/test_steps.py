"""Discovery from end to end, with the real backbone, on drawn shapes whose background gives the class away."""

import csv
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from PIL import Image, ImageDraw
from safetensors.torch import save_file
from torch import nn

import empirical
from empirical.analysis.verdict import shortcut_verdict
from empirical.data.groups import balanced_weights, count_groups
from empirical.data.image_sets import UNKNOWN
from empirical.discovery import backbone
from empirical.discovery.steps import load_with_discovery, with_discovery
from empirical.discovery.survey import for_backbone
from empirical.settings import Settings
from empirical.tasks import load_task

SIDE = 48
BACKGROUNDS, OBJECTS = [(40, 140, 40), (40, 40, 140)], [(255, 255, 255), (255, 0, 0)]


def linear(num_classes):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, num_classes))


def picture(rng, label, env):
    """A white or a red disc on green or blue. Only the disc has much red in it."""
    blotches = rng.normal(BACKGROUNDS[env], 12, (12, 12, 3)).clip(0, 255).astype(np.uint8)
    image = Image.fromarray(blotches).resize((SIDE, SIDE), Image.Resampling.BILINEAR)
    ImageDraw.Draw(image).circle(rng.integers(19, 29, 2).tolist(), 9, OBJECTS[label], outline="black")
    return image


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("discs"), np.random.default_rng(0)
    groups = {"train": [[26, 4], [4, 26]], "val": [[1, 1], [1, 1]], "test": [[8, 8], [8, 8]]}
    rows = [(split, y, env) for split in groups for y, env in np.ndindex(2, 2) for _ in range(groups[split][y][env])]
    with (folder / "discs.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["path", "split", "label", "env"])
        for index, (split, y, env) in enumerate(rows):
            picture(rng, y, env).save(folder / f"{index}.png")
            writer.writerow([f"{index}.png", split, f"c{y}", f"e{env}"])
    network = {"arch": f"{__file__}:linear", "input_size": SIDE, "mean": (0,), "std": (1,), "classes": ("c0", "c1")}
    asked = {"discover_envs": True, "spurious_ood": ("emptied",), "detectors": ("energy",), "device": "cpu"}
    return Settings(dataset=str(folder / "discs.csv"), **network, **asked)


@pytest.fixture(scope="module")
def found(settings):
    embedded, tokens = [], backbone.tokens
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backbone, "tokens", lambda pixels, device: embedded.append(len(pixels)) or tokens(pixels, device))
        task = load_with_discovery(settings)
    assert sum(embedded) == len(task.train) + len(task.val) + len(task.test)  # each image once
    return task


def test_the_tokens_are_those_of_the_plain_network(monkeypatch):
    monkeypatch.setattr(backbone, "CPU_BATCH", 2)
    pixels = np.stack([for_backbone(picture(np.random.default_rng(seed), 0, seed % 2)) for seed in range(3)])
    plain = timm.create_model(backbone.NAME, pretrained=True, img_size=len(pixels[0])).eval()
    mean, std = (torch.tensor(plain.pretrained_cfg[key]) for key in ("mean", "std"))
    x = (torch.tensor(pixels) / 255 - mean) / std
    expected = plain.forward_features(x.permute(0, 3, 1, 2))[:, 1:].detach()
    np.testing.assert_allclose(backbone.tokens(pixels, "cpu"), expected, atol=0.01, rtol=0.002)


def test_found_environments_are_the_backgrounds_and_are_named_for_them(settings, found):
    true = load_task(settings)
    table = count_groups(true.test.env, found.test.env, 2, len(found.envs))
    assert table.max(axis=0).sum() == len(found.test)
    assert found.favours == tuple(table.argmax(axis=0))
    assert len(set(found.envs)) == len(found.envs) == 2
    assert "greenish" in found.envs[table[0].argmax()] or "bluish" in found.envs[table[1].argmax()]
    np.testing.assert_allclose(found.test.weight, balanced_weights(found.test.y, found.test.env))


def test_emptied_images_have_no_object_and_keep_their_background(settings, found):
    emptied, true = found.ood["emptied"], load_task(settings).test
    pixels = emptied.data.images.pixels()[:]
    assert len(pixels) == len(true) and (emptied.data.y == UNKNOWN).all()
    assert pixels[..., 0].max() < 100
    np.testing.assert_allclose(pixels.mean(axis=(1, 2)), np.array(BACKGROUNDS)[true.env], atol=8)
    np.testing.assert_array_equal(emptied.data.source, true.source)
    np.testing.assert_array_equal(emptied.data.env, found.test.env)
    patched, original = emptied.control.images.pixels()[:], true.images.pixels()[:]
    disc = original[..., 0] == 255
    assert (patched[disc] == original[disc]).all() and (patched != original).any(axis=(1, 2, 3)).all()


def test_a_pasted_image_has_the_object_of_its_class_on_the_background_of_its_environment(found):
    pasted = found.swaps["pasted"]
    for pixels, y, env in zip(pasted.images.pixels()[:], pasted.y, pasted.env, strict=True):
        np.testing.assert_allclose(np.median(pixels[pixels[..., 0] > 200], axis=0), OBJECTS[y], atol=10)
        np.testing.assert_allclose(pixels[:3].mean(axis=(0, 1)), BACKGROUNDS[found.favours[env]], atol=15)


def test_another_model_reuses_the_discovery_without_torch(settings, found):
    other = replace(settings, input_size=32, arch="resnet18")
    code = f"""
import sys
from empirical.discovery.steps import Settings, load_with_discovery
task = load_with_discovery({other!r})
print(len(task.ood["emptied"].data), task.test.env.tolist(), "torch" in sys.modules)
"""
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert printed == f"{len(found.ood['emptied'].data)} {found.test.env.tolist()} False\n"


def test_given_environments_are_kept_unless_discovery_is_asked_for(settings, found):
    true, task = load_task(settings), load_with_discovery(replace(settings, discover_envs=False))
    assert task.envs == true.envs and task.test.fingerprint == true.test.fingerprint
    np.testing.assert_array_equal(task.ood["emptied"].data.env, true.test.env)
    assert with_discovery(true, replace(settings, discover_envs=False, spurious_ood=None)) is true


@pytest.mark.parametrize(("weights", "answer"), [([0, -3, -1], "relies"), ([0, -1, -1], "no_evidence")])
def test_an_audit_tells_a_reader_of_backgrounds_from_a_reader_of_objects(settings, found, tmp_path, weights, answer):
    """Green and blue add up to the same on both backgrounds, and to more on a white disc than on a red one."""
    weight = torch.tensor([[0, 0, 0], weights], dtype=torch.float32)
    save_file({"2.weight": weight, "2.bias": torch.zeros(2)}, tmp_path / "weights.safetensors")
    run = empirical.evaluate(replace(settings, weights=str(tmp_path / "weights.safetensors")), tmp_path)
    verdict = shortcut_verdict(run)
    assert (verdict.answer, verdict.separable, list(verdict.follow_rates)) == (answer, True, ["emptied"])
    assert {pull.images for pull in verdict.pulls} == {"pasted", "unedited"}
