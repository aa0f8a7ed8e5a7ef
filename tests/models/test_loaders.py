"""What `--arch` can say, and what a network says of itself."""

from dataclasses import replace

import huggingface_hub.constants
import numpy as np
import odd_networks as odd
import pytest
import timm
import torch
import toy
from PIL import Image
from safetensors.torch import save_file

from empirical.data.preprocessing import resizer
from empirical.models.filling import to_train
from empirical.models.loader import loader_for
from empirical.runs.recipe import with_network_defaults
from empirical.settings import Settings
from empirical.tasks import load_task
from empirical.training.inputs import Prepare
from theory.support.errors import InputError

CPU = torch.device("cpu")
VIT = "timm:test_vit.r160_in1k"


def network(arch):
    return loader_for(arch).load(3, CPU).model


def test_options_reach_the_constructor_and_the_folders_name():
    assert network("squeezenet1_1@dropout=0.25").classifier[0].p == 0.25
    assert network(f"{VIT}@img_size=32").patch_embed.img_size == (32, 32)
    assert network(odd.arch("configured@config=plain")).fc.out_features == 3
    for arch in "resnet18", VIT, odd.arch("configured"):
        assert len({str(loader_for(arch + options).identity()) for options in ("", "@a=1", "@a=2")}) == 3


@pytest.mark.parametrize(
    ("arch", "message"),
    [
        (odd.arch("configured"), "argument: 'config'.*@option=value"),
        ("resnet18@depth=3", "unexpected keyword argument 'depth'"),
        ("timm:test_resnet@size=3", "unexpected keyword argument 'size'"),
        ("timm:test_resnet.best", "Choose from: test_resnet.r160_in1k"),
    ],
)
def test_what_cannot_be_built_is_one_message(arch, message):
    with pytest.raises(InputError, match=message):
        network(arch)


@pytest.mark.parametrize("arch", ["inception_v3", "googlenet"])
@pytest.mark.parametrize("audit", [True, False])
def test_a_flag_that_no_state_dict_records_is_asked_for(arch, audit):
    with pytest.raises(InputError, match=f"--arch {arch}@transform_input=true"):
        with_network_defaults(Settings(arch=arch, weights="model.pt"), audit)
    for told in Settings(arch=f"{arch}@transform_input=false", weights="model.pt"), Settings(arch=arch):
        assert with_network_defaults(told, audit=False) == told


@pytest.mark.parametrize("name", ["test_vit.r160_in1k", "test_vit", "inception_v3.tf_in1k", "resnet18.a1_in1k"])
def test_an_audit_of_a_timm_model_prepares_images_as_timm_does(toy_manifest, name):
    found = with_network_defaults(Settings(dataset=toy_manifest, arch=f"timm:{name}", weights="model.pt"), audit=True)
    config = timm.data.resolve_data_config(pretrained_cfg=timm.get_pretrained_cfg(name).to_dict())
    image = Image.fromarray(np.random.default_rng(0).integers(64, 192, (120, 120, 3), dtype=np.uint8))
    preprocessing = load_task(replace(found, classes=("c0", "c1")), audit=True).preprocessing
    ours = Prepare(preprocessing, CPU)(torch.tensor(resizer(preprocessing).apply(image))[None])[0]
    theirs = timm.data.create_transform(**config)(image)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0.04)  # two levels of 255, from rounding


def test_what_a_models_tags_disagree_on_is_not_guessed(toy_manifest):
    asked = Settings(dataset=toy_manifest, arch="timm:vit_base_patch16_224", weights="model.pt")
    assert with_network_defaults(asked, audit=True).mean is None


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, ((0.5,) * 3, 160, 168)),
        ({"mean": (0.1,), "input_size": 160}, ((0.1,), 160, None)),
        ({"arch": f"{VIT}@img_size=32"}, ((0.5,) * 3, 32, 33)),
        ({"arch": "timm:resnet18.a1_in1k"}, ((0.485, 0.456, 0.406), None, None)),
        ({"weights": "none"}, (None, None, None)),
        ({"transform": "mine.py:transform"}, (None, None, None)),
    ],
)
def test_training_takes_what_the_user_leaves_open_from_the_model(toy_manifest, changes, expected):
    found = with_network_defaults(Settings(**{"dataset": toy_manifest, "arch": VIT} | changes), audit=False)
    assert (found.mean, found.input_size, found.resize) == expected


def test_the_hubs_name_is_the_one_that_timm_knows():
    hub = "hf:timm/vit_base_patch16_clip_224.metaclip_2pt5b"
    assert loader_for("timm:vit_base_patch16_clip_quickgelu_224.metaclip_2pt5b").pretrained_weights() == hub
    assert loader_for("timm:legacy_seresnet18.in1k").pretrained_weights() is None


def test_pretrained_weights_are_fitted_to_the_size_as_timm_does(tmp_path, monkeypatch):
    repo, commit = tmp_path / "models--timm--test_vit.r160_in1k", "0" * 40
    for folder in "refs", f"snapshots/{commit}":
        (repo / folder).mkdir(parents=True)
    (repo / "refs/main").write_text(commit)
    save_file(timm.create_model("test_vit").state_dict(), repo / f"snapshots/{commit}/model.safetensors")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    arch, x = f"{VIT}@img_size=32", torch.randn(2, 3, 32, 32)
    ours = to_train(arch, loader_for(arch).pretrained_weights(), 2, CPU).model.eval()
    theirs = timm.create_model("test_vit", pretrained=True, img_size=32).eval()
    assert torch.equal(ours.forward_features(x), theirs.forward_features(x)) and ours(x).shape == (2, 2)
    with pytest.raises(InputError, match="--weights none"):
        to_train("timm:test_resnet.r160_in1k", "hf:timm/test_resnet.r160_in1k", 2, CPU)


def test_a_users_network_says_nothing_of_its_input(toy_manifest):
    asked = toy.settings(toy_manifest, weights="model.pt")
    assert with_network_defaults(asked, audit=True) == asked
