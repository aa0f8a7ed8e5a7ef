"""Each detector against its formula, written out plainly in float64."""

from itertools import combinations

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from detector_kit import CLASSES, DEVICES, STD, TAPS, fitted, images, network, scores, subject_of, trained
from pytorch_ood import detector as peer
from scipy.spatial.distance import cdist
from scipy.special import logit, logsumexp, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from torch import nn

from empirical.detectors import Scorer
from empirical.detectors.gram_rows import gram_rows
from empirical.detectors.mahalanobis import EPS_CHOICES, _regression

TRAIN, Y, _ = images(120, seed=0)
VAL, VAL_Y, _ = images(60, seed=1)
TEST = torch.cat([images(12, seed=2)[0], torch.randn(12, 3, 8, 8, generator=torch.Generator().manual_seed(3))])


def layers(x, model=None):
    """The output of each layer."""
    outputs, x = {}, x.double()
    for name, layer in (model or trained()).double().eval().named_children():
        outputs[name] = x = layer(x.clone())
    return outputs


def read(x, name, model=None):
    return layers(x, model)[name].detach().numpy()


def stepped(x, loss, step):
    x = x.double().clone().requires_grad_()
    (gradient,) = torch.autograd.grad(loss(x), x)
    return x.detach() + step * gradient.sign() / torch.tensor(STD).view(3, 1, 1)


def unit(x, model=None):
    h = read(x, "flatten", model)
    return h / np.linalg.norm(h, axis=1, keepdims=True)


def gaussian_score(train, z):
    train, z = torch.as_tensor(train).detach(), torch.as_tensor(z)
    means = torch.stack([train[c == Y].mean(0) for c in range(CLASSES)])
    covariance = (train - means[Y]).T @ (train - means[Y]) / len(train)
    precision = torch.linalg.inv(covariance + 1e-3 * covariance.diag().mean() * torch.eye(len(covariance)).double())
    return torch.stack([-((z - mean) @ precision * (z - mean)).sum(1) / 2 for mean in means]).amax(0)


def msp(temperature=1, x=TEST):
    return logit(softmax(read(x, "fc") / temperature, axis=1).max(1))


def odin(temperature=1000, eps=0.0014):
    predicted = layers(TEST)["fc"].argmax(1)
    return msp(temperature, stepped(TEST, lambda x: F.cross_entropy(layers(x)["fc"] / temperature, predicted), -eps))


def mahalanobis(eps=0.0, model=None, with_loss=False, monotone=True):
    def at(tap, x):
        return gaussian_score(layers(TRAIN, model)[tap].mean((2, 3)), layers(x, model)[tap].mean((2, 3)))

    def per_tap(x):
        return np.stack([at(t, stepped(x, lambda x, t=t: at(t, x).sum(), eps)).detach().numpy() for t in TAPS], 1)

    attacked = stepped(VAL, lambda x: F.cross_entropy(layers(x)["fc"], VAL_Y), 0.05)
    rows, sign = np.concatenate([per_tap(VAL), per_tap(attacked)]), np.repeat([1, -1], len(VAL))

    standard = StandardScaler().fit(rows).transform
    x, test = standard(rows), standard(per_tap(TEST))

    # With no negative weight allowed, the optimum is the best free fit on a subset of the taps that has none.
    fits = []
    for kept in (list(taps) for n in range(len(TAPS)) for taps in combinations(range(len(TAPS)), n + 1)):
        free = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(x[:, kept], sign)
        if not monotone or (free.coef_ >= 0).all():
            loss = np.logaddexp(0, -sign * free.decision_function(x[:, kept])).sum() + (free.coef_**2).sum() / 2
            fits.append((loss, free.decision_function(test[:, kept])))
    loss, values = min(fits, key=lambda fit: fit[0])
    return (loss, values) if with_loss else values


def gram_vectors(maps):
    f = maps.reshape(*maps.shape[:2], -1)
    sums = [(f**p @ (f**p).transpose(0, 2, 1)).sum(2) for p in range(1, 11)]
    return np.concatenate([np.sign(v) * np.abs(v) ** (1 / p) for p, v in enumerate(sums, 1)], 1)


def gram():
    def deviation(tap, x):
        train, predicted = gram_vectors(read(TRAIN, tap)), read(TRAIN, "fc").argmax(1)
        values = []
        for v, p in zip(gram_vectors(read(x, tap)), softmax(read(x, "fc"), axis=1), strict=True):
            low, high = train[predicted == p.argmax()].min(0), train[predicted == p.argmax()].max(0)
            beyond = np.maximum(low - v, 0) / np.abs(low + 1e-6) + np.maximum(v - high, 0) / np.abs(high + 1e-6)
            values.append(beyond.sum() / p.max())
        return np.array(values)

    return -sum(deviation(tap, TEST) / (deviation(tap, VAL).mean() + 1e-7) for tap in TAPS)


def knn(k, model=None):
    return -np.sort(cdist(unit(TEST, model), unit(TRAIN, model)), 1)[:, k - 1]


def sprod(model):
    z, y, prototypes = unit(TRAIN, model), Y.numpy(), []
    for c in range(CLASSES):
        centres, own = [z[y == each].mean(0) for each in range(CLASSES)], z[y == c]
        for _ in range(2):
            nearest = cdist(own, centres).argmin(1)
            centres = [own[nearest == i].mean(0) for i in set(nearest)]
        prototypes += centres
    return -cdist(unit(TEST, model), prototypes).min(1)


FORMULAS = {
    "msp": msp,
    "energy": lambda: logsumexp(read(TEST, "fc"), axis=1),
    "energy@temperature=3": lambda: 3 * logsumexp(read(TEST, "fc") / 3, axis=1),
    "odin": odin,
    "odin@temperature=2@eps=0.02": lambda: odin(2, 0.02),
    "odin@eps=0": lambda: msp(1000),
    "mahalanobis": mahalanobis,
    "mahalanobis@monotone=false": lambda: mahalanobis(monotone=False),
    "mahalanobis@eps=0.01": lambda: mahalanobis(0.01),
    "mahalanobis@eps=auto": lambda: min((mahalanobis(e, with_loss=True) for e in EPS_CHOICES), key=lambda f: f[0])[1],
    "mahalanobis@frozen": lambda: mahalanobis(model=network(seed=1)),
    "mahalanobis@last": lambda: gaussian_score(read(TRAIN, "flatten"), read(TEST, "flatten")),
    "gram": gram,
    "knn": lambda: knn(40),  # the size of a class
    "knn@k=50": lambda: knn(50),
    "knn@k=1@frozen": lambda: knn(1, network(seed=1)),
    "mahalanobis++": lambda: gaussian_score(unit(TRAIN), unit(TEST)),
    "sprod": lambda: sprod(None),
    "sprod@frozen": lambda: sprod(network(seed=1)),
}


@pytest.mark.parametrize("spec", FORMULAS)
@pytest.mark.parametrize("device", DEVICES)
def test_the_score_is_its_formula(spec, device):
    expected = np.asarray(FORMULAS[spec]())
    for dtype, tolerance in [(torch.float64, 1e-5), (torch.float32, 1e-3)]:
        subject = subject_of(trained().to(device, dtype))
        got = scores(fitted(spec, subject), subject, TEST)
        np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance * np.abs(expected).mean())


def test_monotone_mahalanobis_never_rewards_distance():
    clean, attacked = np.random.default_rng(0).normal(size=(2, 200, 2))
    helpful_and_misleading = np.stack([clean, attacked + np.array([-1, 1])])
    assert np.sign(_regression(helpful_and_misleading, monotone=False)[1]).tolist() == [1, -1]
    helpful = _regression(helpful_and_misleading[..., :1], monotone=False)[1]
    assert _regression(helpful_and_misleading, monotone=True)[1] == pytest.approx([*helpful, 0])
    assert _regression(helpful_and_misleading[..., 1:], monotone=True)[1] > 0


def test_sprod_gives_a_minority_its_own_prototype():
    angles = torch.tensor([0.0] * 9 + [1.2] + [1.5] * 10)
    z = torch.stack([angles.cos(), angles.sin()], 1)
    scorer = Scorer("sprod", nn.Sequential(nn.Linear(2, 2)), head="0").fit([(z, torch.arange(20) // 10)])
    np.testing.assert_allclose(scorer.score(z), 0, atol=1e-6)


def test_knn_searches_the_whole_bank(monkeypatch):
    monkeypatch.setattr("empirical.detectors.knn.BANK_ROWS", 16)
    subject = subject_of(trained())
    np.testing.assert_allclose(scores(fitted("knn@k=50", subject), subject, TEST), knn(50), rtol=1e-5)


@pytest.mark.parametrize("shape", [(5, 7, 3, 4), (5, 7, 1, 1), (3, 40, 50, 40)])
@pytest.mark.parametrize("device", DEVICES)
def test_gram_rows_keep_their_digits_in_strong_weak_and_dead_channels(shape, device):
    maps = torch.randn(shape, generator=torch.Generator().manual_seed(0)).add(1)
    maps *= torch.logspace(4, -12, shape[1]).view(-1, 1, 1)
    maps[0], maps[:, 2] = 0, 0
    got = gram_rows(maps.to(device)).flatten(1).cpu()
    np.testing.assert_allclose(got, gram_vectors(maps.double().numpy()), rtol=1e-4)


@pytest.mark.parametrize(
    "spec", ["vim@d=8", "react", "ash@variant=ash-b", "scale@percentile=0.8", "nnguide@k=3", "dice"]
)
def test_a_borrowed_detector_is_pytorch_oods_with_the_sign_reversed(spec):
    model = trained().eval()
    maps, vectors, head, fc = model[:4], model[:-1], model[4:], model.fc
    original = {
        "vim@d=8": peer.ViM(vectors, 8, fc.weight, fc.bias),
        "react": peer.ReAct(maps, head),
        "ash@variant=ash-b": peer.ASH(maps, head, "ash-b"),
        "scale@percentile=0.8": peer.SCALE(maps, head, 0.8),
        "nnguide@k=3": peer.NNGuide(vectors, fc, 3),
        "dice": peer.DICE(vectors, fc.weight, fc.bias, 0.7),
    }[spec]
    if original.requires_fit:
        original.fit([(TRAIN, Y)])
    subject = subject_of(trained())
    np.testing.assert_allclose(scores(fitted(spec, subject), subject, TEST), -original(TEST).detach(), 1e-3, 1e-3)
