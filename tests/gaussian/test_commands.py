import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from spood.app import main
from theory import classifiers
from theory.model import random_model
from theory.support.style import figure


@pytest.fixture
def spood(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("warnings.formatwarning", None)  # `main` replaces it

    def run(line, status=0):
        monkeypatch.setattr(sys, "argv", ["spood", *line.split()])
        with pytest.raises(SystemExit) as raised:
            main()
        printed = capsys.readouterr()
        assert raised.value.code == status, printed.err
        return printed.err if status == 2 else json.loads(printed.out) if "--json" in line else printed.out

    return run


def test_solve(spood, tmp_path):
    assert spood("theory solve --json")["beta"] == pytest.approx(1)
    assert "36.5 / 95.0" in spood("theory solve")
    (tmp_path / "none.toml").write_text("mu_inv = [1]\nmu_env = [[1], [2]]")
    assert "no short-cut" in spood("theory solve --model none.toml")
    assert "no short-cut" in spood("theory sweep-beta --model none.toml", 2)


@pytest.mark.parametrize("command", ["solve", "verify", "sweep-beta"])
@pytest.mark.parametrize("means", ["[[1e-200]]", "[[1e-200, 0], [0, 1]]", "[[1e-160, 1e-160], [1e-160, -1e-160]]"])
def test_means_too_small_to_square_get_one_line(spood, tmp_path, command, means):
    (tmp_path / "tiny.toml").write_text(f"mu_inv = [1]\nmu_env = {means}")
    error = spood(f"theory {command} --model tiny.toml", 2)
    assert "at least 1e-30" in error
    assert error.count("\n") == 1


@pytest.mark.parametrize("means", ["[[1e-29]]", "[[1e-9, 0], [0, 1]]", "[[1, 1e-200], [1, -1e-200]]", "[[1e7]]"])
@pytest.mark.filterwarnings("error")
def test_extreme_means_within_the_limits_fail_no_true_statement(spood, tmp_path, means):
    (tmp_path / "extreme.toml").write_text(f"mu_inv = [1]\nmu_env = {means}")
    assert spood("theory solve --model extreme.toml --json")["beta"] > 0
    assert spood("theory verify --model extreme.toml --json")["passed"]


def test_verify_exits_1_on_a_failure(spood, monkeypatch):
    assert "All checks passed" in spood("theory verify")
    monkeypatch.setattr(classifiers, "_invariant_weights", lambda model: model.mu_inv / model.sigma_inv**2)
    assert not spood("theory verify --json", 1)["passed"]


def test_sweep_writes_what_it_prints(spood, tmp_path):
    result = spood("theory sweep-beta --betas 0,1 --samples 500 --out here --json")
    printed, written = pd.DataFrame(result["results"]), pd.read_csv(result["csv"])
    columns = ["beta", "classifier", "score", "ood_set", "fpr95", "auroc", "zero_one_risk"]
    pd.testing.assert_frame_equal(printed[columns], written[columns])
    assert (tmp_path / result["figure"]).read_bytes().startswith(b"\x89PNG")
    assert "Wrote" in spood("theory sweep-beta --betas 0 --samples 0")


def test_sweep_r_writes_what_it_prints(spood, tmp_path):
    result = spood("theory sweep-r --a 2 --r 0.5,0.9 --tau 1 --n 2000 --json")
    printed = pd.DataFrame(result["results"])
    pd.testing.assert_frame_equal(printed, pd.read_csv(result["csv"]))
    assert list(printed)[:6] == ["r", "fpr95", "auroc", "follow_rate", "accuracy", "worst_group_accuracy"]
    assert printed.fpr95[0] == pytest.approx(result["best_fpr95"]) == pytest.approx(0.671, abs=1e-3)
    assert printed.finite_follow_rate[1] > printed.finite_reweighted_follow_rate[1]
    assert (tmp_path / result["figure"]).read_bytes().startswith(b"\x89PNG")
    assert "No detector's is below" in spood("theory sweep-r --r 1 --b 1 --classes 77,23")
    (row,) = spood("theory sweep-r --classes 3 --r 0.9 --json")["results"]
    assert row["gap_fpr95"] - 0.05 < row["fpr95"] < row["gap_fpr95"]


def test_samples_repeat_and_reach_a_confidence(spood):
    first, second = (pd.read_csv(spood(f"theory sample --n 50 --out {out} --json")["path"]) for out in "ab")
    assert first.equals(second)
    assert first.shape == (50, 7)
    made = pd.read_csv(spood("theory sample --n 50 --kind spurious_iso --confidence 0.99 --json")["path"])
    np.testing.assert_allclose(expit(4 * made.z_inv_0 + 2 * made.z_env_0), 0.99)


def test_figure_4_takes_any_model(spood, tmp_path):
    (tmp_path / "model.json").write_text(json.dumps(random_model().to_json()))
    assert (tmp_path / spood("theory figure --model model.json --json")["figure"]).stat().st_size > 10_000


def test_labels_are_never_mathematics(tmp_path):
    with figure(tmp_path / "plot.svg") as drawing:
        drawing.subplots().set_title(r"$\oops{$")
    assert [path.name for path in tmp_path.iterdir()] == ["plot.svg"]


def test_metrics(spood, tmp_path):
    (tmp_path / "id.csv").write_text("score,weight\n1,1\n2,2\n3,2\n")
    np.save(tmp_path / "ood.npy", [2, 0, 1, 1])
    result = spood("metrics id.csv ood.npy --column score --id-weights weight --json")
    assert [result[key] for key in ("auroc", "fpr95", "n_id", "n_ood")] == pytest.approx([0.85, 0.75, 3, 4])
    assert result["auroc_ci"][0] < 0.85 < result["auroc_ci"][1]
    assert "3 ID scores (score) against 4 OOD scores" in spood("metrics id.csv ood.npy --column score")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("theory solve --model absent.json", "Cannot read"),
        ("theory solve --model model.yaml", ".toml"),
        ("theory sweep-beta --betas 1,-1", "not negative"),
        ("theory sweep-beta --betas nan", "finite"),
        ("theory sweep-beta --betas 1e300", "at most"),
        ("theory sweep-beta --betas 0;1", "commas"),
        ("theory sweep-beta --samples 100000000000", "samples"),
        ("theory sweep-r --r 1", "environment alone"),
        ("theory sweep-r --r 90", "from 0 to 1"),
        ("theory sweep-r --r ,", "values of r"),
        ("theory sweep-r --a nan", "a must be"),
        ("theory sweep-r --a 1e-200", "a must be"),
        ("theory sweep-r --tau -1", "tau must be"),
        ("theory sweep-r --classes 1000000000", "classes"),
        ("theory sweep-r --target 5", "guessing"),
        ("theory sweep-r --d 5", "--n"),
        ("theory sweep-r --n 100", "larger n"),
        ("theory verify --seed -1", "seed"),
        ("theory sample --n 0", "from 1"),
        ("theory sample --n 5 --kind spurious", "spurious_perp"),
        ("theory sample --n 5 --kind spurious_perp --confidence 1", "between 0 and 1"),
        ("metrics absent.npy absent.npy", "Cannot read"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(spood, tmp_path, line, message):
    error = spood(line, 2)
    assert message in error
    assert error.count("\n") == 1
    assert not any(path.is_file() for path in tmp_path.rglob("*"))


def test_the_theory_never_imports_torch():
    modules = "spood.app, theory.solve, theory.verify, theory.plots, theory.forecast, theory.support.score_files"
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; assert 'torch' not in sys.modules"], check=True)
