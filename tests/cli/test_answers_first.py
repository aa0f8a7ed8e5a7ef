"""A command opens with its answer, and the answer follows the result."""

import json
from dataclasses import replace

import numpy as np
import pytest
from made_up_runs import write_run, write_sweep
from typer.testing import CliRunner

from empirical.analysis.reliance import reliance
from empirical.analysis.spread import Spread
from empirical.paper.reproduce import AS_IN_PAPER, SUBSTITUTE, published
from empirical.settings import Settings
from spood.app import app
from spood.paper import print_cells
from spood.reliance import print_reliance
from spood.results import print_run, print_sweep
from spood.theory_answers import on_checks
from theory.checks import Check


def opening(text):
    return " ".join(text.partition("\n\n")[0].split())


@pytest.fixture
def spood(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for plot in "theory.plots.plot_sweep", "theory.correlated_plots.plot_sweep_r":
        monkeypatch.setattr(plot, lambda *_: None)  # other tests draw them
    return lambda line: CliRunner().invoke(app, line.split(), catch_exceptions=False)


@pytest.fixture
def said(capsys):
    def call(show, *arguments):
        show(*arguments)
        return opening(capsys.readouterr().out)

    return call


@pytest.mark.parametrize(
    ("line", "phrases"),
    [
        ("solve", ["falls from 2.28% to 1.27%", "rises from 0.0% to 36.5%"]),
        ("sweep-beta --samples 0 --betas 2,0,1", ["from 0 to 2", "from 2.28% to 0.23%", "rises from 0.0% to 62.8%"]),
        ("sweep-beta --samples 0 --betas 1", ["beta at 1,", "is 1.27%", "is 36.5%"]),
        ("sweep-r --r 0.9,0.5", ["from 0.5 to 0.9", "falls from 97.7% to 96.1%", "rises from 67.1% to 78.6%"]),
        ("sweep-r --r 0.1,0.5", ["rises from 96.1% to 97.7%", "falls from 78.6% to 67.1%"]),
        ("sweep-r --r 0.1,0.5,0.9", ["starts and ends at 78.6%"]),
    ],
)
def test_the_theory_says_which_way_its_figures_go(spood, line, phrases):
    words = opening(spood(f"theory {line}").stdout)
    assert all(phrase in words for phrase in phrases), words


def test_verify_counts_its_verdicts_and_names_a_failure():
    holds = Check("Lemma 1", "", "", error=0)
    checks = [holds, holds, replace(holds, contradicts=True), replace(holds, error=None)]
    assert all(part in on_checks(checks) for part in ("passed: 2 confirm", "1 show a misprint", "of 1 more"))
    assert on_checks([*checks, Check("Lemma 2", "", "", error=1)]) == "1 of 5 checks FAILED: Lemma 2."


def test_metrics_notices_scores_that_point_the_wrong_way(spood):
    np.save("high.npy", [1, 2, 3, 4])
    np.save("low.npy", [0, 0, 0, 2.5])
    right, wrong = (opening(spood(f"metrics {files}").stdout) for files in ("high.npy low.npy", "low.npy high.npy"))
    assert "accepts 25.0% of the OOD" in right and "87.5% of the time" in right and "negate" not in right
    assert "12.5% of the time" in wrong and "negate" in wrong


def test_link_opens_with_its_forecast(spood, tmp_path):
    write_run(tmp_path / "run")
    (linked,) = json.loads(spood("link run --json").stdout)["runs"]
    assert f"forecast to accept {linked['forecast']['fpr95']:.1%}" in opening(spood("link run").stdout)


def test_report_gives_the_page_s_answers_beside_a_bare_path(spood, tmp_path):
    write_run(tmp_path / "run", shift=5.0, ood=())
    done = spood("report run")
    assert done.stdout == "run/report/report.html\n"
    assert "Does the network rely on the environment? Yes.\n" in done.stderr


def test_an_audit_opens_with_its_verdict(said, tmp_path):
    found = reliance(write_run(tmp_path, audit=True))
    assert said(print_reliance, found) == found.verdict


def test_reproduce_says_how_near_the_paper_it_came(said):
    first, second, third = [cell for cell in published() if cell.table == 4][:3]
    cells = [
        replace(cell, measured=Spread(cell.published.mean + gap, None, 1), status=status)
        for cell, gap, status in [(first, 0.1, AS_IN_PAPER), (second, -0.3, SUBSTITUTE)]
    ]
    words = said(lambda cells: print_cells(cells, Settings()), [*cells, third])
    assert "Of the 3 published figures asked for, 2 were measured, 1 of them" in words
    assert "20.0 points from the paper's on average, and at most 30.0" in words and second.metric in words
    assert said(print_cells, [third], Settings()) == "None of the paper's figures was measured."


def test_a_run_opens_with_its_best_detector(said, tmp_path):
    run = write_run(tmp_path / "plain")
    spurious, other = run.results[-2:]
    assert said(print_run, run) == (
        f"While keeping 95% of ID images, mahalanobis accepts {spurious.fpr95:.1%} of backgrounds (spurious OOD), "
        f"the lowest share among 3 detectors. It accepts {other.fpr95:.1%} of textures (nonspurious OOD)."
    )


def test_a_sweep_opens_with_its_extremes(said, tmp_path):
    runs = write_sweep(tmp_path, rs=(0.5, 0.9), seeds=2)
    low, high, best = (
        np.mean([run.results[row].fpr95 for run in seeds])
        for seeds, row in [(runs[:2], 2), (runs[2:], 2), (runs[2:], 4)]
    )
    words = said(print_sweep, runs)
    assert f"energy accepts is between {low:.1%} (erm, r = 0.5) and {high:.1%} (erm, r = 0.9)" in words
    assert f"mahalanobis accepts the least, {best:.1%}" in words


@pytest.mark.parametrize("show", [print_run, lambda run: print_sweep([run])])
def test_runs_open_with_fair_figures_or_a_warning(said, tmp_path, show):
    alone = {"detectors": (("msp", 0.0),), "ood": (("textures", "nonspurious"),)}
    blurred = write_run(tmp_path / "blurred", blur=9.0, **alone)
    assert f"{blurred.results[0].matched_fpr95:.1%}" in (words := said(show, blurred)) and "matched" in words
    assert "content alone" in said(show, write_run(tmp_path / "resized", control_auroc=0.9, **alone))
    bare = write_run(tmp_path / "bare", ood=())
    assert f"ccuracy is {bare.accuracy:.1%}" in said(show, bare)
