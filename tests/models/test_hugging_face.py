"""Models that bring their own weights, labels and preprocessing."""

import json
import shutil
import subprocess
import sys

import pytest
import timm
import torch
import transformers
from saved_models import audit, logits_of, pictures_of, save_vit, write_pictures

import empirical
from empirical.models.labels import match
from empirical.models.loader import loader_for
from empirical.models.processors import imitation
from theory.support.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:The model has")
VIT = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"


@torch.no_grad()
def their_logits(model, processor, manifest):
    return model(**processor(pictures_of(manifest), return_tensors="pt")).logits


def test_resnet_50_gives_transformers_logits_for_the_classes_in_the_data(hub, tmp_path):
    name, manifest = "microsoft/resnet-50", write_pictures(tmp_path, ["golf_ball", "Tench", "n02102040"])
    with pytest.warns(UserWarning, match="1,000 classes. It is audited on 3"):
        run = audit(manifest, tmp_path, model=f"hf:{name}")
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    theirs = their_logits(model, transformers.AutoImageProcessor.from_pretrained(name), manifest)
    assert run.data.classes == ["Tench", "n02102040", "golf_ball"]
    torch.testing.assert_close(logits_of(run), theirs[:, [0, 217, 574]], rtol=0, atol=0.1)


@pytest.mark.parametrize(("arch", "options"), [(f"timm:{VIT}@img_size=64", {"img_size": 64}), (f"hf:timm/{VIT}", {})])
def test_a_timm_vit_gives_timms_logits_with_its_own_weights(hub, tmp_path, arch, options):
    manifest = write_pictures(tmp_path, ["fish", "dog"])
    run = audit(manifest, tmp_path, model=arch, classes=("dog=English springer", "fish=0"))
    model = timm.create_model(VIT, pretrained=True, **options).eval()
    size = {"input_size": (3, *model.patch_embed.img_size)}
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model, size))
    with torch.no_grad():
        theirs = model(torch.stack([transform(image) for image in pictures_of(manifest)]))
    torch.testing.assert_close(logits_of(run), theirs[:, [0, 217]], rtol=0, atol=0.1)


def test_a_backbone_is_probed_on_its_own_features_and_cannot_be_audited(hub, tmp_path):
    name, manifest = "facebook/dinov2-small", write_pictures(tmp_path, ["a", "b"])
    with pytest.raises(InputError, match=r"no head.*--probe --model hf:facebook/dinov2-small"):
        audit(manifest, tmp_path, model=f"hf:{name}")
    own = loader_for(f"hf:{name}").own_input()
    assert (own.input_size, own.resize, own.interpolation, own.std) == (224, 256, "bicubic", (0.229, 0.224, 0.225))
    rows = write_pictures(tmp_path, "ab" * 5).read_text()
    manifest.write_text(rows.replace(",test,", ",train,", 12).replace(",test,", ",val,", 4))
    small = {"input_size": 28, "interpolation": "bicubic", "epochs": 1, "detectors": ("knn@k=2",)}
    run = empirical.run(empirical.Settings(dataset=manifest, model=f"hf:{name}", probe=True, **small), tmp_path)
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    x = processor(pictures_of(manifest), size={"height": 28, "width": 28}, do_center_crop=False, return_tensors="pt")
    with torch.no_grad():
        tokens = transformers.AutoModel.from_pretrained(name)(**x).last_hidden_state
    theirs = torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)
    torch.testing.assert_close(torch.tensor(run.test.outputs.features), theirs, rtol=0, atol=0.1)


def test_a_folder_needs_no_flags_and_its_run_outlives_it(toy_manifest, tmp_path):
    folder = tmp_path / "my@model"
    model, processor = save_vit(folder, max_shard_size="10KB")
    run = audit(toy_manifest, tmp_path, model=folder)
    assert run.data.classes == ["c1", "c0"]
    torch.testing.assert_close(logits_of(run), their_logits(model, processor, toy_manifest), rtol=0, atol=1e-4)
    assert audit(toy_manifest, tmp_path, model=shutil.copytree(folder, tmp_path / "copy")).path == run.path

    again = ["empirical", "evaluate", "--dataset", toy_manifest, "--model", folder, "--detectors", "energy"]
    code = "import sys; from spood.app import app; app(standalone_mode=False); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, *again, "--out", tmp_path], check=True, capture_output=True)

    before = empirical.detect(run, [toy_manifest.with_name("0.png")])
    shutil.rmtree(folder)
    assert empirical.detect(run, [toy_manifest.with_name("0.png")]) == before
    save_vit(folder, seed=1)
    assert empirical.detect(run, [toy_manifest.with_name("0.png")]) == before
    assert audit(toy_manifest, tmp_path, model=folder).path != run.path


@pytest.mark.parametrize("probe", [False, True])
def test_a_folder_is_trained_and_a_probe_refuses_another_backbone(toy_manifest, tmp_path, probe):
    save_vit(tmp_path / "model", labels="xyz")
    settings = empirical.Settings(dataset=toy_manifest, model=tmp_path / "model", probe=probe, detectors=("energy",))
    run = empirical.run(empirical.Settings(**vars(settings) | {"epochs": 8, "lr": 0.03, "batch_size": 32}), tmp_path)
    assert run.accuracy > 0.8
    save_vit(tmp_path / "model", labels="xyz", seed=1)
    if probe:
        with pytest.raises(InputError, match="no longer the file"):
            empirical.detect(run, [toy_manifest.with_name("0.png")])
    else:
        assert len(empirical.detect(run, [toy_manifest.with_name("0.png")])) == 1


def test_labels_that_say_nothing_are_asked_for(toy_manifest, tmp_path):
    save_vit(tmp_path / "model", labels=None)
    with pytest.raises(InputError, match=r"does not say what its logits stand for. Give --classes"):
        audit(toy_manifest, tmp_path, model=tmp_path / "model")
    assert audit(toy_manifest, tmp_path, model=tmp_path / "model", classes=("c1", "c0")).data.classes == ["c1", "c0"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"auto_map": {"AutoModel": "mine.Mine"}}, "its code is never run"),
        ({"architectures": ["Mine"]}, "saved from Mine"),
        ({"num_hidden_layers": 5}, "missing"),
    ],
)
def test_a_folder_that_is_not_a_whole_model_of_transformers_is_refused(toy_manifest, tmp_path, change, message):
    save_vit(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(json.loads((tmp_path / "config.json").read_text()) | change))
    with pytest.raises(InputError, match=message):
        audit(toy_manifest, tmp_path / "runs", model=tmp_path)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ConvNext", ((0.5,) * 3, 384, None, None)),
        ("DeiT", ((0.5,) * 3, 224, 256, "stretched")),
        ("CLIP", ((0.481455, 0.457828, 0.408211), 224, 224, "transformers")),
        ("MobileViT", (None,) * 4),  # blue comes first, which no option says
    ],
)
def test_a_processor_is_imitated_or_left_unknown(name, expected):
    processor = getattr(transformers, f"{name}ImageProcessor")()
    own = imitation(lambda image: processor(image, return_tensors="pt").pixel_values[0].numpy(), [224, 256])
    assert (own.mean, own.input_size, own.resize, own.cropping) == expected


LABELS = [["tench, Tinca tinca", "n01"], ["crane"], ["crane"], ["dog"]]


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        (["Dog", "tinca_tinca"], {"tinca_tinca": 0, "Dog": 3}),
        (["crane=2", "fish=n01"], {"fish": 0, "crane": 2}),
        (["a", "b", "c", "dog"], None),
        (["crane", "dog"], "crane=1 .* or crane=2"),
        (["cat", "dog"], "no label 'cat'"),
        (["dog", "b", "c", "d"], "no label 'b'"),
        (["tench", "n01"], "a logit of its own"),
        (["a=4", "dog"], "no label '4'"),
    ],
)
def test_classes_are_matched_with_labels_or_asked_about(classes, expected):
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            match(classes, LABELS, [], told=True)
    else:
        assert str(match(classes, LABELS, [], told=True)) == str(expected)
