"""Finding a network's weights in a file."""

import argparse
import collections
import datetime
import pathlib
import pickle

import numpy as np
import odd_networks as odd
import pytest
import timm
import torch
import torchvision
from torch import nn

from empirical.models.filling import to_train, trained
from empirical.models.weights import load_weights
from theory.support.errors import InputError

CPU = torch.device("cpu")
RAW, EMA = odd.Net().state_dict(), odd.Net().state_dict()


def under(prefix, state):
    return {prefix + key: value for key, value in state.items()}


@pytest.fixture
def saved(tmp_path):
    def save(contents, name="model.pt"):
        torch.save(contents, tmp_path / name)
        return str(tmp_path / name)

    return save


def loaded(source, model=None):
    load_weights(model := odd.Net() if model is None else model, source)
    return list(model.state_dict().values())


@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod.module.", "model.", "net._orig_mod."])
@pytest.mark.parametrize("wrapper", [None, "state_dict", "model_state_dict", "algorithm"])
def test_weights_load_as_people_save_them(saved, prefix, wrapper):
    state, optimizer = under(prefix, RAW), {"state": {0: {"momentum_buffer": torch.ones(3)}}}
    file = saved({wrapper: state, "epoch": 3, "optimizer": optimizer} if wrapper else state)
    torch.testing.assert_close(loaded(file), list(RAW.values()))


@pytest.mark.parametrize("make", [odd.parallel, odd.compiled, lambda n: nn.Sequential(odd.parallel(n), nn.Identity())])
@pytest.mark.parametrize("own", [True, False])
def test_a_wrapped_network_takes_its_own_state_dict_and_the_bare_one(saved, make, own):
    state = make(2).state_dict() if own else RAW
    torch.testing.assert_close(loaded(saved(state), make(2)), list(state.values()))


@pytest.mark.parametrize(
    ("contents", "raw", "ema"),
    [
        ({"state_dict": RAW, "state_dict_ema": EMA}, "state_dict", "state_dict_ema"),
        ({"model": RAW, "model_ema": under("module.", EMA) | {"n_averaged": torch.tensor(3)}}, "model", "model_ema"),
        ({"state_dict": under("net.", RAW) | under("ema.", EMA)}, "state_dict.net", "state_dict.ema"),
        (RAW | under("teacher.", EMA), ".", "teacher"),
    ],
)
def test_of_two_networks_in_a_file_the_user_names_one(saved, contents, raw, ema):
    file = saved(contents, "me@home.pt")
    with pytest.raises(InputError) as refusal:
        loaded(file)
    assert f"--weights {file}@{raw} or {file}@{ema}" in str(refusal.value)
    torch.testing.assert_close(loaded(f"{file}@{raw}"), list(RAW.values()))
    torch.testing.assert_close(loaded(f"{file}@{ema}"), list(EMA.values()))
    with pytest.raises(InputError, match="under 'best'"):
        loaded(f"{file}@best")


def test_two_copies_of_one_network_need_no_choice(saved):
    torch.testing.assert_close(loaded(saved({"model": RAW, "model_ema": RAW})), list(RAW.values()))


def test_averaged_weights_without_names_are_not_passed_over(saved):
    file = saved({"model": RAW, "ema": {"shadow_params": list(EMA.values())}})
    with pytest.raises(InputError, match=r"averaged weights.*@model$"):
        loaded(file)
    torch.testing.assert_close(loaded(f"{file}@model"), list(RAW.values()))


def test_layers_beside_the_network_are_not_dropped_unasked(saved):
    state = under("model.", RAW) | {"criterion.weight": torch.ones(2)}
    torch.testing.assert_close(loaded(saved(state)), list(RAW.values()))
    file = saved(state | {"temperature": torch.ones(1)})
    with pytest.raises(InputError, match=r"also holds temperature.*@model$"):
        loaded(file)
    torch.testing.assert_close(loaded(f"{file}@model"), list(RAW.values()))


def test_a_mismatch_names_the_keys(saved):
    file = saved({"1.weight": torch.zeros(4, 432), "extra": torch.zeros(1)})
    with pytest.raises(InputError, match=r"missing: 1.bias; unexpected: extra; wrong shape: 1.weight \(4, 432\)"):
        loaded(file, nn.Sequential(nn.Flatten(), nn.Linear(432, 5)))
    with pytest.raises(InputError, match=r"missing: conv\.weight"):
        loaded(file)
    with pytest.raises(InputError, match="holds no tensors"):
        loaded(saved({"epoch": 3}))


@pytest.mark.parametrize("save", [torch.save, lambda value, path: path.write_bytes(pickle.dumps(value, 2))])
def test_a_pickled_object_is_never_run(tmp_path, save):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    save({"state_dict": RAW, "args": Payload()}, tmp_path / "model.pt")
    with pytest.raises(InputError, match="never unpickled"):
        loaded(tmp_path / "model.pt")
    assert not (tmp_path / "ran").exists()


def test_the_weights_show_that_there_is_a_single_logit(saved):
    model = timm.create_model("test_resnet", num_classes=1)
    found = trained("timm:test_resnet", saved(model.state_dict()), 2, CPU).model
    torch.testing.assert_close(found.state_dict(), model.state_dict())
    with pytest.raises(InputError, match=r"\(1, 96\) instead of \(3, 96\)"):
        trained("timm:test_resnet", saved(model.state_dict()), 3, CPU)


def test_training_makes_every_head_anew_and_keeps_a_hidden_layer_of_that_width(saved):
    state = odd.Auxiliary(1000).state_dict()
    model = to_train(odd.arch("Auxiliary"), saved(state), 16, CPU).model
    assert model.fc.out_features == model.aux.out_features == 16
    assert torch.equal(model.hidden.weight, state["hidden.weight"])


def test_googlenet_is_built_as_it_is_told_whatever_its_auxiliary_heads(saved):
    model = torchvision.models.googlenet(init_weights=False, transform_input=True).eval()
    model.fc, x = nn.Linear(1024, 2), torch.randn(1, 3, 32, 32)
    found = trained("googlenet@transform_input=true", saved(model.state_dict()), 2, CPU).model
    assert found.transform_input and torch.equal(found.eval()(x), model(x))


def under(prefix, state):
    return {prefix + key: value for key, value in state.items()}


BODY = {key: value for key, value in RAW.items() if not key.startswith("fc.")}
HEAD = {key.removeprefix("fc."): value for key, value in RAW.items() if key.startswith("fc.")}
ARGS = argparse.Namespace(data=pathlib.Path("data"), started=datetime.datetime(2020, 1, 1), mean=np.ones(3))
CHECKPOINTS = {
    "timm": {"epoch": 3, "arch": "net", "state_dict": RAW, "args": ARGS, "metric": np.float64(0.9), "version": 2},
    "lightning": {"state_dict": under("model.", RAW), "hyper_parameters": collections.defaultdict(list, a=[ARGS])},
    "wilds": {"algorithm": under("model.", RAW), "epoch": 3, "best_val_metric": np.float32(0.5)},
    "wilds, cut": {
        "algorithm": under("model.0.", BODY)
        | under("model.1.", HEAD)
        | under("featurizer.", BODY)
        | under("classifier.", HEAD)
    },
    "domainbed": {
        "args": vars(ARGS),
        "model_hparams": {"lr": np.float64(1e-3)},
        "model_dict": under("featurizer.network.", BODY)
        | under("classifier.", HEAD)
        | under("network.0.network.", BODY)
        | under("network.1.", HEAD),
    },
}


@pytest.mark.parametrize("trainer", CHECKPOINTS)
def test_a_trainers_checkpoint_is_read_as_it_was_saved(saved, trainer):
    model = odd.Net()
    load_weights(model, saved(CHECKPOINTS[trainer]))
    torch.testing.assert_close(model.state_dict(), RAW, rtol=0, atol=0)
