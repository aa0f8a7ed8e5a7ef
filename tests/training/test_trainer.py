from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
import torchvision
import toy
from safetensors.torch import load_file

from empirical.data.preprocessing import Augmentation, Preprocessing
from empirical.models.small_maps import SmallMapConv, use_convolutions, use_matrix_products
from empirical.names import OBJECTIVES
from empirical.runs.plan import plan
from empirical.training import inputs
from empirical.training.devices import Execution, repeatable
from empirical.training.fast import pooling_first
from empirical.training.inputs import Prepare, draw_boxes
from empirical.training.sampling import draw_batches
from empirical.training.together import TrainerGroup
from empirical.training.trainer import Diverged, Trainer


class Float32(Execution):
    bf16 = False


def trainer_for(manifest, device, kind=Execution, **changes):
    job = plan(toy.settings(manifest, **changes), "unused")
    return Trainer(job.settings, job.task, kind(torch.device(device), job.settings.fast))


def train(*trainers, checkpoint=None):
    with repeatable(trainers[0].execution.device):
        group = TrainerGroup()
        for trainer in trainers:
            assert group.admits(trainer)
            group.add(trainer, checkpoint)
        for error in group.train().values():
            raise error
    return [trainer.classifier.model.state_dict() for trainer in trainers]


def assert_same(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize("side", [12, 28, 32, 64])
def test_matrix_products_give_the_same_outputs_and_gradients(side):
    torch.manual_seed(0)
    model, x = torchvision.models.resnet18(num_classes=3).double().eval(), torch.randn(2, 3, side, side).double()
    expected = model(x)
    expected.square().sum().backward()
    gradients = {name: parameter.grad for name, parameter in model.named_parameters()}
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    model.zero_grad()

    use_matrix_products(model, x)
    logits = model(x)
    logits.square().sum().backward()
    torch.testing.assert_close(logits, expected)
    live = {name: module for name, module in model.named_modules() if isinstance(module, SmallMapConv)}
    assert live
    for name, module in live.items():
        stock = gradients[f"{name}.weight"].flatten(2)
        torch.testing.assert_close(module.weight.grad.transpose(1, 2), stock[..., module.used])
        assert stock.abs().sum() == pytest.approx(module.weight.grad.abs().sum().item())  # the others get none
    use_convolutions(model)
    assert_same(model.state_dict(), before)


def test_pooling_first_gives_the_same_outputs_and_gradients():
    torch.manual_seed(0)
    model, x = torchvision.models.resnet18(num_classes=3).double(), torch.randn(4, 3, 33, 40).double().requires_grad_()

    def results():
        logits = model(x)
        return logits, torch.autograd.grad(logits.square().sum(), [x, model.conv1.weight])

    expected, layers = results(), repr(model)
    with pooling_first(model):
        assert repr(model) != layers
        torch.testing.assert_close(results(), expected)
    assert repr(model) == layers


@pytest.mark.parametrize("device", toy.DEVICES)
@pytest.mark.parametrize("optimizer", ["sgd", "nesterov", "adam"])
def test_the_fast_path_trains_as_the_plain_one_does(toy_manifest, device, optimizer):
    changes = {"optimizer": optimizer, "lr": 1e-3, "epochs": 2}
    plain = trainer_for(toy_manifest, device, fast=False, **changes)
    fast, low = trainer_for(toy_manifest, device, Float32, **changes), trainer_for(toy_manifest, device, **changes)
    for trainer in plain, fast, low:
        train(trainer)
    torch.testing.assert_close(fast.losses, plain.losses, rtol=5e-3, atol=0)
    torch.testing.assert_close(low.losses, plain.losses, rtol=0.1, atol=0)
    x = plain.example
    torch.testing.assert_close(fast.classifier.model.eval()(x), plain.classifier.model.eval()(x), rtol=0, atol=5e-3)


def test_the_compiled_step_trains_as_the_eager_one_does(toy_manifest, monkeypatch):
    """With the compiler's tracing backend, which needs no C++ compiler."""
    compile_ = torch.compile
    monkeypatch.setattr(torch, "compile", lambda function, **_: compile_(function, backend="aot_eager", fullgraph=True))
    compiled = trainer_for(toy_manifest, "cpu", partial(Float32, compiled=True))
    torch.testing.assert_close(train(compiled), train(trainer_for(toy_manifest, "cpu", Float32)))


def test_the_plain_path_is_textbook_sgd_with_a_cosine_schedule(toy_manifest):
    trainer, twin = (trainer_for(toy_manifest, "cpu", fast=False, epochs=2) for _ in range(2))
    (weights,) = train(trainer)
    optimizer = torch.optim.SGD(twin.classifier.model.parameters(), lr=0.01, momentum=0.9, weight_decay=1e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, twin.total_steps)
    feed = inputs.Feed(twin.data, torch.device("cpu"))
    for start in 0, twin.steps_per_epoch:
        for pixels, (y, *_), _ in twin._epoch(start, feed):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(twin.classifier.model(twin.prepare(pixels)), y).backward()
            optimizer.step()
            schedule.step()
    torch.testing.assert_close(weights, twin.classifier.model.state_dict(), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("device", toy.DEVICES)
@pytest.mark.parametrize(
    "changes",
    [{"objective": name} for name in OBJECTIVES]
    + [{"optimizer": "adam"}, {"arch": f"{toy.__file__}:net_with_dropout"}],
    ids=[*OBJECTIVES, "adam", "dropout"],
)
def test_resuming_mid_epoch_ends_exactly_as_an_unbroken_run(toy_manifest, tmp_path, device, changes):
    (unbroken,) = train(trainer_for(toy_manifest, device, **changes))
    assert all(tensor.isfinite().all() for tensor in unbroken.values())

    checkpoint, first = (
        tmp_path / "checkpoint.safetensors",
        trainer_for(toy_manifest, device, checkpoint_every=0, **changes),
    )
    with repeatable(first.execution.device):
        group = TrainerGroup()
        group.add(first, checkpoint)
        for _ in range(7):
            group.turn(first)
    second = trainer_for(toy_manifest, device, **changes)
    with torch.no_grad():
        second.classifier.model[0].weight.zero_()  # only the checkpoint can put this right
    assert_same(train(second, checkpoint=checkpoint)[0], unbroken)


@pytest.mark.parametrize("device", toy.DEVICES)
def test_a_seed_repeats_and_another_differs(toy_manifest, device):
    first, again, other = (train(trainer_for(toy_manifest, device, seed=seed))[0] for seed in (1, 1, 2))
    assert_same(first, again)
    assert not first["0.weight"].equal(other["0.weight"])


@pytest.mark.parametrize("device", toy.DEVICES[1:])
def test_runs_that_share_a_gpu_get_the_numbers_that_they_get_alone(toy_manifest, device):
    def trainers():
        return [trainer_for(toy_manifest, device, arch="resnet18", objective=name) for name in OBJECTIVES]

    assert_same(train(*trainers()), [train(trainer)[0] for trainer in trainers()])


@pytest.mark.parametrize("device", toy.DEVICES[1:])
def test_streaming_from_the_cache_changes_nothing(toy_manifest, device, monkeypatch):
    resident = train(trainer_for(toy_manifest, device))
    monkeypatch.setattr(inputs, "RESIDENT_SHARE", 0)
    assert_same(train(trainer_for(toy_manifest, device)), resident)


@pytest.mark.parametrize("device", toy.DEVICES)
def test_a_loss_that_is_not_finite_stops_the_run_and_is_never_checkpointed(toy_manifest, tmp_path, device):
    checkpoint = tmp_path / "checkpoint.safetensors"
    with pytest.raises(Diverged, match="finite in epoch 1"):
        train(trainer_for(toy_manifest, device, lr=1e30, checkpoint_every=0), checkpoint=checkpoint)
    assert not checkpoint.exists() or all(tensor.isfinite().all() for tensor in load_file(checkpoint).values())


def test_batches_are_a_shuffle_or_hold_every_stratum_equally():
    rng = np.random.default_rng(0)
    order = draw_batches(np.zeros(103, int), 10, rng)
    assert order.shape == (10, 10) and len(np.unique(order)) == 100
    strata = np.repeat([0, 3, 7], [100, 17, 3])
    order = draw_batches(strata, 12, rng)
    assert all((strata[order] == kind).sum(axis=1).tolist() == [4] * 10 for kind in (0, 3, 7))
    assert np.ptp(np.bincount(order.ravel())[100:117]) <= 1


@pytest.mark.parametrize("aspect", [1.0, 1.5, 0.8, 4.0])
def test_random_crops_are_distributed_as_torchvisions(aspect):
    torch.manual_seed(0)
    image = torch.empty(3, 400, round(400 * aspect))
    crop = torchvision.transforms.RandomResizedCrop.get_params
    top, left, height, width = np.array([crop(image, (0.7, 1), (3 / 4, 4 / 3)) for _ in range(1000)]).T
    theirs = np.stack(
        [width / (400 * aspect), height / 400, (2 * left + width) / (400 * aspect) - 1, (2 * top + height) / 400 - 1], 1
    )
    ours = draw_boxes(Augmentation(), np.full(4000, aspect), np.random.default_rng(0))
    assert (ours[:, 0] < 0).mean() == pytest.approx(0.5, abs=0.03)
    ours[:, 0] = abs(ours[:, 0])
    np.testing.assert_allclose(ours.mean(axis=0), theirs.mean(axis=0), atol=0.015)
    np.testing.assert_allclose(ours.std(axis=0), theirs.std(axis=0), atol=0.015)


def test_boxes_without_flips_are_otherwise_the_same():
    flipped, plain = (draw_boxes(Augmentation(flip=on), np.ones(99), np.random.default_rng(0)) for on in (True, False))
    flipped[:, 0] = abs(flipped[:, 0])
    np.testing.assert_array_equal(plain, flipped)


def test_a_box_crops_flips_and_normalises_as_torchvision_does():
    functional = torchvision.transforms.functional
    pixels = torch.randint(256, (1, 16, 16, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    preprocessing = Preprocessing(resize=(16, 16), crop=8)
    image = functional.normalize(pixels.permute(0, 3, 1, 2) / 255, preprocessing.mean, preprocessing.std)
    prepare = Prepare(preprocessing, torch.device("cpu"))
    torch.testing.assert_close(prepare(pixels), functional.center_crop(image, 8))
    box = torch.tensor([[-0.5, 0.5, 0.25, -0.5]])
    torch.testing.assert_close(prepare(pixels, box), functional.crop(image, 0, 6, 8, 8).flip(3))
    whole = Prepare(replace(preprocessing, crop=None), torch.device("cpu"))
    torch.testing.assert_close(whole(pixels), image)
