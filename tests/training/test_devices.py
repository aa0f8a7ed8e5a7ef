"""Choosing a card, leaving torch's settings alone, and steps that a CUDA graph cannot hold."""

import os
import random
import subprocess
import sys
from dataclasses import replace

import odd_networks as odd
import pytest
import torch
import torchvision
import toy

import empirical
from empirical.data import cache
from empirical.training.devices import find_devices, has_kernels, repeatable
from empirical.training.fast import keep_compiled_code
from empirical.training.graphs import record
from theory.support.errors import InputError

WHEEL = ["sm_75", "sm_80", "sm_86", "sm_90a", "sm_100", "sm_120"]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
ReadsAValue = odd.ending_in(lambda z, _: z if z.sum().item() < 1e30 else -z)


def vit(num_classes):
    return torchvision.models.VisionTransformer(toy.SIDE, 1, 2, 2, 64, 64, num_classes=num_classes)


def test_which_cards_a_build_has_kernels_for():
    cards = [(6, 1), (7, 0), (7, 5), (8, 9), (9, 0), (10, 3), (13, 0)]
    assert [has_kernels(card, WHEEL) for card in cards] == [False, False, True, True, True, True, False]
    assert has_kernels((13, 0), [*WHEEL, "compute_120"]) and has_kernels((9, 4), ["gfx90a", "gfx942"])


def test_a_card_without_kernels_is_not_chosen(monkeypatch):
    cards = {"cuda:0": (6, 1), "cuda:1": (8, 6)}
    answers = {"is_available": True, "get_arch_list": WHEEL, "get_device_name": "GTX 1080"}
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    monkeypatch.setattr(torch.cuda, "device_count", cards.__len__)
    monkeypatch.setattr(torch.cuda, "get_device_capability", cards.get)
    assert find_devices("auto") == find_devices("cuda") == [torch.device("cuda:1")]
    del cards["cuda:1"]
    with pytest.warns(UserWarning, match="Using the CPU"):
        assert find_devices("auto") == [torch.device("cpu")]
    with pytest.raises(InputError, match=r"no kernels for cuda:0 \(GTX 1080, sm_61\)"):
        find_devices("cuda")


def test_the_callers_precision_is_kept():
    """In a process of its own, since torch refuses its older switch once the newer has been used."""
    code = """
import torch
from torch.backends import cudnn
from empirical.training.devices import repeatable
cudnn.allow_tf32 = False
with repeatable(torch.device("cpu")):
    assert cudnn.deterministic and not cudnn.allow_tf32
cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = "ieee", "tf32"
with repeatable(torch.device("cpu")):
    assert cudnn.conv.fp32_precision == "ieee"
assert not cudnn.deterministic
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_compiled_code_goes_to_the_cache_unless_the_user_chose_a_place(monkeypatch, tmp_path):
    from torch._inductor.runtime.cache_dir_utils import cache_dir

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    keep_compiled_code()
    assert cache_dir() == str(tmp_path)
    del os.environ["TORCHINDUCTOR_CACHE_DIR"]
    cache_dir()  # as importing torchvision does
    keep_compiled_code()
    assert cache_dir() == str(cache.folder() / "compiler")


class Graph:
    """As CUDA's: a capture in which a step has failed cannot be ended cleanly."""

    capturing = spoilt = False

    def capture_begin(self, **_):
        self.capturing = True

    def capture_end(self):
        self.capturing = False
        if self.spoilt:
            raise RuntimeError("operation failed due to a previous error during capture")

    def read_a_value(self):
        if self.capturing:
            self.spoilt = True
            raise RuntimeError("operation not permitted when stream is capturing\nSearch for it.")


def test_a_failed_capture_is_ended_and_gives_its_first_cause():
    graph = Graph()
    assert record(graph, lambda: None) is None
    assert record(graph, graph.read_a_value) == "RuntimeError: operation not permitted when stream is capturing"
    assert not graph.capturing
    assert "random numbers on the CPU" in record(Graph(), random.random)
    with pytest.raises(ZeroDivisionError):
        record(Graph(), lambda: 1 / 0)


@needs_gpu
def test_a_network_that_no_graph_can_hold_trains_without_one(toy_manifest, tmp_path):
    settings = toy.settings(toy_manifest, device="cuda:0", arch=odd.arch("Net"))
    with pytest.warns(UserWarning, match="without a CUDA graph"):
        run = empirical.run(replace(settings, arch=f"{__file__}:ReadsAValue"), tmp_path)
    twin = empirical.run(settings, tmp_path)
    assert "graph" in twin.record["execution"]["mode"] and "graph" not in run.record["execution"]["mode"]
    assert run.record["training"]["losses"] == pytest.approx(twin.record["training"]["losses"], rel=1e-2)


@needs_gpu
def test_attention_trains_repeatably(toy_manifest, tmp_path):
    settings = toy.settings(toy_manifest, device="cuda:0", arch=f"{__file__}:vit")
    first, second = (empirical.run(settings, tmp_path / name).weights_file.read_bytes() for name in "ab")
    assert first == second
    with repeatable(torch.device("cuda:0")):
        assert not torch.backends.cuda.flash_sdp_enabled()
