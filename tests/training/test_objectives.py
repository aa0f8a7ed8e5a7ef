import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from empirical import names
from empirical.importing import load
from empirical.models.classifier import Network, StandardisedHead
from empirical.objectives.base import Batch, build_objective
from empirical.runs.recipe import with_objective_defaults
from empirical.settings import Settings
from empirical.training.sampling import draw_batches
from theory.support.errors import InputError

COUNTS = torch.tensor([[6, 2], [1, 3]])
Y, ENV = torch.tensor([0, 1, 0, 1]), torch.tensor([0, 0, 1, 1])
LOGITS = torch.tensor([[0.5, 0.5], [0.75, 0.25], [0.125, 0.875], [0.5, 0.5]]).log()
LOSSES = math.log(2) * np.array([1, 2, 3, 1])  # the true classes get 1/2, 1/4, 1/8 and 1/2
LATE = torch.tensor(1.0)


def make(name, counts=COUNTS, dim=2, **options):
    return load(names.OBJECTIVES[name])(counts, dim, **options)


def loss(objective, progress=LATE, logits=LOGITS):
    return objective.loss(Network(nn.Identity(), nn.Identity()), Batch(logits, Y, ENV), torch.as_tensor(progress))


def test_erm():
    assert loss(make("erm")).item() == pytest.approx(1.75 * math.log(2))


def test_rex():
    mean, variance = 1.75 * math.log(2), (0.25 * math.log(2)) ** 2
    assert loss(make("rex"), 0.05).item() == pytest.approx(mean + variance)
    assert loss(make("rex")).item() == pytest.approx(mean + 10 * variance)


def test_irm():
    slopes = [0, 0.75 * math.log(3), 0.875 * math.log(7), 0]  # (1 - p) times the logit gap
    assert loss(make("irm")).item() == pytest.approx(LOSSES.mean() / 100, abs=1e-7)
    logits = LOGITS[[1, 1, 2, 2]] * torch.tensor([-1, 1, 1, -1])[:, None]  # both halves of an environment now agree
    risk, penalty = 2.5 * math.log(2), (slopes[1] ** 2 + slopes[2] ** 2) / 2
    assert loss(make("irm"), 0.05, logits).item() == pytest.approx(risk + penalty)
    assert loss(make("irm"), 0.5, logits).item() == pytest.approx(risk / 100 + penalty)


def test_irm_slopes_are_those_of_autograd():
    logits, y = torch.randn(12, 3, generator=torch.Generator().manual_seed(0)), torch.arange(12) // 4
    env, scale = torch.arange(12) % 2, torch.ones((), requires_grad=True)
    slope = [torch.autograd.grad(F.cross_entropy(scale * logits[i::4], y[i::4]), scale)[0] for i in range(4)]
    expected = F.cross_entropy(logits, y) + (slope[0] * slope[2] + slope[1] * slope[3]) / 2
    irm = make("irm", torch.ones(3, 2), weight=1)
    torch.testing.assert_close(irm.loss(Network(nn.Identity(), nn.Identity()), Batch(logits, y, env), LATE), expected)


def test_gdro_remembers_its_weights():
    gdro = make("gdro")
    for steps in 1, 2, 3:
        q = np.exp(0.01 * steps * LOSSES)
        assert loss(gdro).item() == pytest.approx(q @ LOSSES / q.sum())


def test_gdro_gives_an_empty_group_no_weight():
    gdro = make("gdro", torch.tensor([[6, 2, 0], [1, 3, 0]]))
    q = np.exp(0.01 * LOSSES)
    assert loss(gdro).item() == pytest.approx(q @ LOSSES / q.sum())


def test_reweight():
    weights = np.array([(8 / 12) / (6 / 7), (4 / 12) / (1 / 7), (8 / 12) / (2 / 5), (4 / 12) / (3 / 5)])
    assert loss(make("reweight")).item() == pytest.approx((weights * LOSSES).mean())


@pytest.mark.parametrize("name", ["dann", "cdann"])
def test_adversaries_learn_the_environment_and_reverse_its_gradient(name):
    torch.manual_seed(0)
    objective, head = make(name, dim=5, weight=0.5, smoothness=0), nn.Linear(5, 2)
    features, y = torch.randn(4, 5, requires_grad=True), torch.tensor([0, 0, 0, 1])
    seen = features + (objective.embedding[y] if name == "cdann" else 0)
    weights = torch.tensor([1 / 6, 1 / 6, 1 / 6, 1 / 2] if name == "cdann" else [1 / 4] * 4)
    adversarial = weights @ F.cross_entropy(objective.adversary(seen), ENV, reduction="none")
    risk, own = F.cross_entropy(head(features), y), list(objective.parameters())
    ramp = 2 / (1 + math.exp(-10 * 0.2)) - 1
    expected = [
        *torch.autograd.grad(risk - 0.5 * ramp * adversarial, features, retain_graph=True),
        *torch.autograd.grad(adversarial, own),
    ]
    total = objective.loss(Network(nn.Identity(), head), Batch(features, y, ENV), torch.tensor(0.2))
    torch.testing.assert_close(total, risk + adversarial)
    torch.testing.assert_close(list(torch.autograd.grad(total, [features, *own])), expected)


def test_the_adversary_pays_for_its_slope():
    dann = make("dann", smoothness=3)
    dann.adversary = nn.Identity()  # so it gives the right environments 1/2, 3/4, 7/8 and 1/2
    right = np.array([1 / 2, 3 / 4, 7 / 8, 1 / 2])
    slopes = 2 * (right * (1 - right)) ** 2
    total = loss(dann, logits=LOGITS.clone().requires_grad_())
    assert total.item() == pytest.approx((LOSSES - np.log(right) + 3 * slopes).mean())


def test_ascood():
    head = nn.Linear(10, 2, bias=False)
    with torch.no_grad():
        head.weight.zero_()[1, 3], head.weight[1, 4] = -0.02, 0.01
    model, x = Network(nn.Flatten(), head), torch.zeros(1, 1, 2, 5)
    gap = 165 * 0.02**2  # halfway, alpha is 165, and only the largest entry of the gradient is kept
    divergence = math.log(math.cosh(gap / 2))
    total = make("ascood").loss(model, Batch(x, torch.tensor([1]), ENV[:1]), torch.tensor(0.5))
    assert total.item() == pytest.approx(math.log(2) + 0.1 * divergence, abs=1e-7)
    assert model.training


@pytest.mark.parametrize(
    ("dataset", "objective", "expected"),
    [
        ("waterbirds", "ascood", (0.1, 0.1, 300, 30)),
        ("celeba", "ascood", (1, 0.05, 50, 30)),
        ("celeba", "ascood@share=0.2", (1, 0.2, 50, 30)),
    ],
)
def test_ascood_has_its_authors_values_for_each_task(dataset, objective, expected):
    asked = Settings(dataset=dataset, objective=objective)
    built = build_objective(with_objective_defaults(asked, asked).objective, np.ones((2, 2)), 2)
    assert (built.weight, built.share, built.first_alpha, built.last_alpha) == expected


def test_the_standardised_head():
    head = StandardisedHead(3, 3)
    head.load_state_dict({"weight": torch.eye(3), "bias": torch.zeros(3)})
    torch.testing.assert_close(head(torch.tensor([[1.0, 3.0, 5.0]])), torch.tensor([[-0.5, 0, 0.5]]))


@pytest.mark.parametrize("name", ["irm", "rex", "gdro", "dann", "cdann", "reweight"])
def test_an_objective_that_would_be_erm_is_refused(name):
    with pytest.raises(InputError, match="environments"):
        make(name, torch.tensor([[5], [5]]))


def short_cut_data(n, agree, seed):
    """A noisy feature of the class, and a clean one of the environment."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=n)
    env = np.where(rng.random(n) < agree, y, 1 - y)
    x = np.stack([2 * y - 1 + rng.normal(0, 1, n), 2 * env - 1 + rng.normal(0, 0.2, n)], axis=1)
    return Batch(torch.tensor(x, dtype=torch.float32).view(n, 2, 1, 1), torch.tensor(y), torch.tensor(env))


def fitted(name, data, seed=0, **options):
    torch.manual_seed(seed)
    model = Network(nn.Sequential(nn.Flatten(), nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 8)), nn.Linear(8, 2))
    groups = 2 * data.y + data.env
    objective = make(name, groups.bincount().view(2, 2), 8, **options)
    strata = {None: 0 * groups, "env": data.env, "group": groups}[objective.balance].numpy()
    rng = np.random.default_rng(0)
    order = np.concatenate([draw_batches(strata, 200, rng) for _ in range(40)])
    optimizer = torch.optim.SGD([*model.parameters(), *objective.parameters()], 0.01, momentum=0.9, weight_decay=1e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(order))
    for step, rows in enumerate(order):
        optimizer.zero_grad()
        objective.loss(model, Batch(*(column[rows] for column in data)), torch.tensor(step / len(order))).backward()
        optimizer.step()
        schedule.step()
    return model.requires_grad_(False)


@pytest.fixture(scope="module")
def task():
    train = short_cut_data(4000, 0.9, seed=0)
    return train, short_cut_data(4000, 0.5, seed=1), fitted("erm", train)


def worst_group(model, data):
    right = model(data.x).logits.argmax(dim=1) == data.y
    return min(right[2 * data.y + data.env == group].float().mean() for group in range(4))


@pytest.mark.parametrize("name", ["gdro", "reweight", "dann", "cdann"])
def test_the_worst_group_gains_where_erm_takes_the_short_cut(task, name):
    train, test, erm = task
    assert worst_group(erm, test) < 0.55
    seeds = range(3 if "dann" in name else 1)  # an adversarial game varies more
    assert np.mean([worst_group(fitted(name, train, seed), test) for seed in seeds]) > worst_group(erm, test) + 0.08


@pytest.mark.parametrize("name", ["irm", "rex"])
def test_the_penalty_falls_below_erms(name):
    """The environments differ in how far a second feature can be trusted, and ERM trusts it."""
    parts = [short_cut_data(2000, agree, seed) for seed, agree in enumerate([0.99, 0.7])]
    data = Batch(torch.cat([p.x for p in parts]), torch.cat([p.y for p in parts]), torch.arange(4000) // 2000)

    def penalty(model):
        def at(weight):
            return (weight if name == "irm" else 1) * make(name, weight=weight).loss(model, data, LATE)

        return at(2) - at(1)

    assert abs(penalty(fitted(name, data))) < penalty(fitted("erm", data)) / 2


def test_ascood_grows_unsure_of_its_outliers(task):
    train, test, _ = task
    options = {"weight": 1.0, "share": 0.5, "first_alpha": 30, "last_alpha": 30}

    def outlier_term(model):
        with_it, without = (make("ascood", **options | {"weight": w}).loss(model, test, LATE) for w in (1, 0))
        return with_it - without

    assert outlier_term(fitted("ascood", train, **options)) < outlier_term(fitted("erm", train)) / 2
