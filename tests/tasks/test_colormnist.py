import gzip
import hashlib
import subprocess
import sys

import numpy as np
import pytest
from generated_data import counts
from PIL import Image

from empirical.data.image_sets import UNKNOWN
from empirical.settings import Settings
from empirical.tasks import load_task, missing_data, mnist
from theory.support.errors import InputError

RGB = np.array([(255, 0, 0), (0, 255, 0), (128, 0, 255), (255, 0, 128)])
TOLD = {"classes": ("0", "1"), "input_size": 28, "mean": (0.5,), "std": (0.5,)}


def load(**settings):
    return load_task(Settings(**settings))


def evaluated(task):
    sets = {"test": task.test, **{f"swap {name}": swap for name, swap in task.swaps.items()}}
    for name, ood in task.ood.items():
        sets |= {name: ood.data, f"control {name}": ood.control}
    return sets


def test_the_packed_digits_have_the_official_labels():
    labels = mnist.digits().labels
    header = (2049).to_bytes(4) + (60_000).to_bytes(4)
    assert hashlib.md5(header + labels[:60_000].tobytes()).hexdigest() == mnist.OFFICIAL_MD5["train-labels-idx1-ubyte"]
    assert np.bincount(labels[60_000:]).tolist() == [980, 1135, 1032, 1010, 982, 892, 958, 1028, 974, 1009]


def test_packing_keeps_any_ink_and_only_official_files(tmp_path, monkeypatch):
    digit = np.arange(784).astype(np.uint8) % 3
    files = {name: bytes(16) + digit.tobytes() if "images" in name else bytes(8) + b"\7" for name in mnist.OFFICIAL_MD5}
    for name, content in files.items():
        (tmp_path / f"{name}.gz").write_bytes(gzip.compress(content))
    with pytest.raises(InputError, match="not the official file"):
        mnist.pack(tmp_path, tmp_path / "packed.npz")
    monkeypatch.setattr(mnist, "OFFICIAL_MD5", {name: hashlib.md5(data).hexdigest() for name, data in files.items()})
    mnist.pack(tmp_path, tmp_path / "packed.npz")
    with np.load(tmp_path / "packed.npz") as packed:
        assert (np.unpackbits(packed["bits"], axis=1) == (digit > 0)).all()
        assert packed["labels"].tolist() == [7, 7]


def test_an_image_is_its_digit_in_white_on_its_environment():
    task = load()
    for images in task.train, task.val, task.test, task.swaps["spurious"], task.ood["unseen-digits"].data:
        ink = np.unpackbits(mnist.digits().bits[images.source[:300]], axis=1).reshape(-1, 28, 28, 1)
        np.testing.assert_array_equal(
            images.images.pixels()[:300], np.where(ink, 255, RGB[images.env[:300], None, None])
        )
    np.testing.assert_array_equal(mnist.digits().labels[task.train.source], task.train.y)


@pytest.mark.filterwarnings("ignore:The .* split has no image")
@pytest.mark.parametrize("r", [0, 0.25, 0.45, 0.499, 0.5])
def test_colours_have_the_probabilities_asked_for(r):
    task = load(r=r)
    table = np.array(counts(task.train, envs=4))
    expected = [[r, 0.5 - r] * 2, [0.5 - r, r] * 2]
    np.testing.assert_allclose(table / table.sum(axis=1, keepdims=True), expected, atol=1e-4)
    assert task.realised_r == pytest.approx(r, abs=1e-4)


def test_splits_share_no_digit_and_any_stretch_of_training_is_a_fair_sample():
    task = load()
    assert (len(task.train), len(task.val), len(task.test)) == (20_264, 5066, 4 * 2115)
    assert not set(task.train.source) & set(task.val.source)
    assert max(task.train.source.max(), task.val.source.max()) < 60_000 <= task.test.source.min()
    assert len(set(task.train.source[:200])) > 190
    assert set(task.train.env[:200]) == {0, 1, 2, 3}


def test_only_training_and_validation_follow_r_and_the_seed():
    first, again, other = load(), load(), load(r=0.3, seed=5)
    assert first.train.fingerprint == again.train.fingerprint != load(seed=1).train.fingerprint
    assert first.val.fingerprint != other.val.fingerprint
    assert (first.origin, first.variant) == (other.origin, other.variant)
    assert [s.fingerprint for s in evaluated(first).values()] == [s.fingerprint for s in evaluated(other).values()]


def test_controlled_treats_every_set_alike():
    task = load()
    assert task.swaps["id"] is task.test
    assert {images.images.pixels().shape[1:] for images in evaluated(task).values()} == {(28, 28, 3)}
    assert len({ood.control.fingerprint for ood in task.ood.values()}) == 1
    totals = np.zeros((2, 4))
    np.add.at(totals, (task.val.y, task.val.env), task.val.weight)
    np.testing.assert_allclose(totals, np.bincount(task.val.y)[:, None] * np.full(4, 0.25))
    assert (task.train.weight == 1).all()


def test_ood_sets():
    task = load()
    assert {name: (ood.type, len(ood.data)) for name, ood in task.ood.items()} == {
        "unseen-digits": ("spurious", 4861),
        "unseen-colours": ("nonspurious", 2000),
        "photos": ("nonspurious", 2000),
        "noise": ("nonspurious", 2000),
    }
    assert all((ood.data.y == UNKNOWN).all() for ood in task.ood.values())
    spurious = task.ood["unseen-digits"].data
    assert sorted(np.bincount(spurious.env)) == [2430, 2431]
    assert set(mnist.digits().labels[spurious.source]) == {5, 6, 7, 8, 9}
    corners = task.ood["unseen-colours"].data.images.pixels()[:, 0, 0]
    assert not set(map(tuple, corners)) & set(map(tuple, RGB))
    assert task.swaps["spurious"].env.tolist() == [0, 1, 2, 3] * 500


def test_released_follows_the_authors_code():
    task = load(protocol="released", r=0.35)
    assert len(task.train) == 25_330
    assert set(task.val.images.names()) < set(task.train.images.names())
    assert counts(task.test, envs=4) == [[686, 294, 0, 0], [341, 794, 0, 0]]
    assert (task.test.weight == 1).all() and (task.val.weight == 1).all()
    assert task.test.images.pixels().shape[1:] == task.swaps["spurious"].images.pixels().shape[1:] == (28, 28, 3)
    ood = task.ood["unseen-digits"]
    assert ood.data.images.pixels().shape == (2000, 32, 32, 3)
    original = task.test.images.pixels()[task.test.source == ood.control.source[0]][0]
    enlarged = Image.fromarray(original).resize((32, 32), Image.Resampling.BILINEAR)
    np.testing.assert_array_equal(ood.control.images.pixels()[0], enlarged)


@pytest.mark.parametrize("protocol", ["controlled", "released"])
def test_halves_divide_every_set_and_no_digit_is_in_both(protocol):
    whole, dev, test = (evaluated(load(protocol=protocol, half=half)) for half in ("all", "dev", "test"))
    for name in whole:
        if not name.startswith("control"):
            assert sorted(dev[name].images.names() + test[name].images.names()) == sorted(whole[name].images.names())
            assert len(dev[name]) == pytest.approx(len(whole[name]) / 2, rel=0.1)
    digits = [name for name in whole if name not in ("photos", "noise")]
    assert not {s for name in digits for s in dev[name].source} & {s for name in digits for s in test[name].source}


def test_other_digits():
    task = load(id_digits=(8, 3), ood_digits=(1,))
    assert (task.classes, task.as_in_paper) == (("8", "3"), False)
    assert set(mnist.digits().labels[task.train.source[task.train.y == 0]]) == {8}
    assert len(task.ood["unseen-digits"].data) == 1135
    many = load(id_digits=(0, 1, 2, 5))
    assert set(many.train.y) == {0, 1, 2, 3} and set(many.favours) == {UNKNOWN}
    assert set(mnist.digits().labels[many.ood["unseen-digits"].data.source]) == {6, 7, 8, 9}


def test_an_audit_is_told_everything_and_may_reorder_the_classes():
    with pytest.raises(InputError, match=r"--classes.*--input-size, --mean, --std"):
        load_task(Settings(), audit=True)
    own, turned = load(), load_task(Settings(**TOLD | {"classes": ("1", "0"), "std": (0.1, 0.2, 0.3)}), audit=True)
    assert (turned.classes, turned.favours) == (("1", "0"), (1, 0, 1, 0))
    assert (turned.test.y == 1 - own.test.y).all() and (turned.train.y == 1 - own.train.y).all()
    assert (turned.swaps["spurious"].y == UNKNOWN).all()
    assert (turned.preprocessing.mean, turned.preprocessing.std) == ((0.5, 0.5, 0.5), (0.1, 0.2, 0.3))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"r": 0.7}, "between 0 and 0.5"),
        ({"r": float("nan")}, "between 0 and 0.5"),
        ({"id_digits": (1,)}, "2 or more"),
        ({"id_digits": (1, 1)}, "different digits"),
        ({"ood_digits": (12,)}, "from 0 to 9"),
        ({"ood_digits": (1, 7)}, "both ID and OOD: 1"),
        ({"dataset": "cifar"}, "Choose from: colormnist"),
        ({"variant": "composed"}, "--variant does not apply"),
        ({"holdout_class": ("1",)}, "--holdout-class does not apply"),
        ({"classes": ("0", "2")}, "--classes must put 0, 1 in order"),
        ({"mean": (124, 116, 104)}, "from 0 to 1"),
        ({"std": (0,)}, "positive"),
        ({"mean": (0.5, 0.5)}, "one each for red"),
        ({"input_size": 32, "resize": 16}, "at least the input size"),
        ({"input_size": 10**6}, "at most 4096"),
        ({"input_size": 32, "transform": "a:b"}, "--transform replaces"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(InputError, match=message):
        load(**settings)


def test_it_needs_no_download_and_no_heavy_import():
    assert missing_data(Settings()) == []
    script = (
        "import sys; from empirical.settings import Settings; from empirical.tasks import load_task;"
        "[ood.data.images.pixels() for ood in load_task(Settings()).ood.values()];"
        "print(*{'torch', 'pandas', 'scipy', 'sklearn', 'requests', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "\n"
