import csv
import html
import json
import os
import re
import shutil
import subprocess
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from made_up_runs import write_run, write_sweep
from matplotlib.figure import Figure
from matplotlib.text import Text
from typer.testing import CliRunner

from empirical.report import page as page_module
from empirical.report.page import MOST_STUDIES, write_report
from empirical.store.folder import Folder
from empirical.store.run import Run, open_runs
from spood.app import app
from theory.support.errors import InputError

HOSTILE = ("<script>alert(1)</script>", "=1+1", "$x^$", "50%_a&b", "_hidden", "[a]|\\b")
BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
PROBE = """<script>addEventListener("load", () => {
  const drawn = [...document.images].filter(image => image.naturalWidth > 0).length;
  const overflow = document.documentElement.scrollWidth > innerWidth;
  const requests = performance.getEntriesByType("resource").length;
  document.body.dataset.probe = [drawn, requests, overflow, document.scripts.length].join(" ");
})</script>"""


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    """A report of every section, with every kind of name hostile. Also gives the text drawn in its plots."""
    root = tmp_path_factory.mktemp("hostile")
    names = {
        "name": HOSTILE[0],
        "classes": HOSTILE[:2],
        "envs": HOSTILE[2:],
        "detectors": [(name, index / 2) for index, name in enumerate(HOSTILE)],
        "ood": ((HOSTILE[2], "spurious"), (HOSTILE[1], "nonspurious")),
    }
    runs = write_sweep(root, rs=(0.7, 0.9), seeds=2, objectives=HOSTILE[:3:2], control_auroc=0.9, **names)
    drawn, save = [], Figure.savefig

    def spy(figure, *arguments, **options):
        drawn.extend(figure.findobj(Text))
        save(figure, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Figure, "savefig", spy)
        return write_report(runs, root / "report", baseline=HOSTILE[1]), drawn


@pytest.fixture
def no_plots(monkeypatch):
    """Draw every plot but save none, which is most of a report's time."""

    def draw(plot, stem):
        if stem.name.startswith(("1-", "2-")) or not stem.name[0].isdigit():
            plot.draw(Figure())
        stem.parent.mkdir(exist_ok=True)
        stem.with_suffix(".png").touch()
        return [stem.with_suffix(".png")]

    monkeypatch.setattr(page_module, "write_plot", draw)


def browse(page, profile):
    """The page as Chromium built it, and what it wrote to the console."""
    options = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    options += "--disable-component-update --disable-sync --enable-logging=stderr --window-size=1280,900 --dump-dom"
    line = [BROWSER, *options.split(), f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]
    done = subprocess.run([*line, page.as_uri()], capture_output=True, text=True, check=True, timeout=120)
    return done.stdout, [message for message in done.stderr.splitlines() if ":CONSOLE" in message]


@pytest.mark.skipif(not BROWSER, reason="needs Chromium")
def test_a_browser_draws_every_image_with_no_error_and_no_request(hostile, tmp_path):
    """The page's own policy turns any request into a console error. A copy, away from the files, has a probe added."""
    text = hostile[0].read_text(encoding="utf-8")
    assert "default-src 'none'" in text
    probed = tmp_path / "probed.html"
    probed.write_text(text.replace("<head>", f"<head>{PROBE}"), encoding="utf-8")
    built, console = browse(probed, tmp_path / "first")
    assert console == []
    assert f'data-probe="{len(list(hostile[0].parent.glob("figures/*.png")))} 0 false 1"' in built

    probed.write_text(text.replace("</main>", '<img src="missing.png"></main>'), encoding="utf-8")
    assert browse(probed, tmp_path / "second")[1]


def test_every_table_and_figure_is_linked_in_every_format(hostile):
    out = hostile[0].parent
    linked = set(re.findall(r'href="((?:tables|figures)/[^"]+)"', hostile[0].read_text(encoding="utf-8")))
    assert linked == {path.relative_to(out).as_posix() for path in out.glob("*/*")}
    figures = ["against-r", "reliance", "detectors", "objectives", "histograms", "roc", "embedding", "link"]
    assert {f"figures/{name}.{kind}" for name in figures for kind in ("png", "pdf")} <= linked
    tables = ["detectors-auroc", "baseline-fpr95", "objectives-fpr95", "rejected", "accepted", "link-estimates"]
    assert {f"tables/{name}.{kind}" for name in tables for kind in ("csv", "md", "tex")} <= linked


def test_labels_stay_text_in_the_page_and_plots(hostile):
    text, drawn = hostile[0].read_text(encoding="utf-8"), hostile[1]
    assert "<script" not in text
    assert all(f">{label}<" in html.unescape(text) for label in HOSTILE)
    assert set(HOSTILE) <= {each.get_text() for each in drawn}
    assert not any(each.get_parse_math() for each in drawn if "$" in each.get_text())


def test_labels_stay_text_in_csv_markdown_and_latex(hostile):
    out = hostile[0].parent
    cells = {
        cell for path in out.rglob("*.csv") for row in csv.reader(path.read_text("utf-8").splitlines()) for cell in row
    }
    assert "'=1+1" in cells
    assert all(re.fullmatch(r"-[\d.e-]+", cell) for cell in cells if cell.startswith(("=", "+", "-", "@")))

    markdown = (out / "tables/detectors-fpr95.md").read_text("utf-8")
    assert r"| \[a\]\|\\b |" in markdown
    assert "<" not in markdown

    latex = (out / "tables/detectors-fpr95.tex").read_text("utf-8")
    for label in (r"\textless{}script\textgreater{}", r"\$x\textasciicircum{}\$", r"50\%\_a\&b", r"\textbackslash{}b"):
        assert label in latex
    assert {len(re.findall(r"(?<!\\)&", line)) for line in latex.splitlines() if line.endswith("\\\\")} == {5}
    assert all(path.read_text("utf-8").isascii() for path in out.glob("tables/*.tex"))


def test_one_run_gives_a_page_whose_path_is_printed_and_whose_files_hold_fractions(tmp_path, no_plots):
    run = write_run(tmp_path / "run")
    page = tmp_path / "report" / "report.html"
    assert CliRunner().invoke(app, ["report", str(tmp_path)]).stdout.splitlines()[-1] == str(page)
    assert json.loads(CliRunner().invoke(app, ["report", str(tmp_path), "--json"]).stdout)["page"] == str(page)
    expected = run.evaluation["results"][0]["fpr95"]
    for file, column in (("results.csv", "fpr95"), ("tables/detectors-fpr95.csv", "backgrounds (spurious) mean")):
        assert float(next(csv.DictReader((page.parent / file).read_text().splitlines()))[column]) == expected


def test_the_groups_rejected_and_accepted_add_up_to_the_rates(tmp_path, no_plots):
    run = write_run(tmp_path / "run", shift=3.0, margin=7.0)
    write_report([run], tmp_path)
    rejected, accepted = (
        [float(row["msp mean"]) for row in csv.DictReader((tmp_path / f"tables/{name}.csv").read_text().splitlines())]
        for name in ("rejected", "accepted")
    )
    assert np.mean(rejected) == pytest.approx(0.05)
    assert rejected[0] == rejected[3] == 0  # the groups whose environment agrees with their class
    assert np.mean(accepted[:2]) == pytest.approx(run.evaluation["results"][0]["fpr95"])


@pytest.mark.parametrize(
    "plan",
    [
        {"audit": True, "r": None, "ood": (), "detectors": (), "classes": tuple("abcde"), "envs": tuple("xyz")},
        {"audit": True, "r": None},
        {"r": None, "ood": (("textures", "nonspurious"),), "detectors": (("knn", 1.0),)},
        {"ood": (("backgrounds", "spurious"),), "counts": [[1, 0], [0, 1]], "n_ood": 1},
        {"envs": ("only",)},
        {"detectors": ()},
        {"classes": tuple(map(str, range(40))), "envs": tuple("abcdefghijkl"), "counts": 2},
        {"detectors": [(f"d{i}", i / 9) for i in range(16)], "ood": [(f"s{i}", "spurious") for i in range(7)]},
    ],
)
def test_unusual_runs_give_a_page(tmp_path, no_plots, plan):
    text = write_report([write_run(tmp_path / "run", **plan)], tmp_path).read_text("utf-8")
    assert "rely on the environment?" in text
    assert not re.search(r"\b(nan|None)\b", text)


@pytest.mark.filterwarnings("ignore:Every ID and OOD score")
@pytest.mark.parametrize("value", [0.0, -np.inf])
def test_constant_scores_and_missing_features_give_a_page(tmp_path, no_plots, value):
    run = write_run(tmp_path / "run")
    for file in run.path.glob("outputs/*"):
        outputs = run.outputs(file.stem)
        run.write_outputs(file.stem, replace(outputs, features=outputs.features[:, :0]))
        key = run.evaluation["detectors"]["energy"]["key"]
        run.write_scores(key, file.stem, np.full(len(outputs.y), value))
    write_report([run], tmp_path)
    assert (tmp_path / "figures/histograms.png").exists()
    assert not (tmp_path / "figures/embedding.png").exists()


def test_no_path_reaches_the_report(tmp_path, no_plots):
    mine = "/home/private/secret.py:Mine"
    run = write_run(tmp_path / "private", objective=mine, detectors=((f"{mine}@bank=private/x.npy", 1.0), ("msp", 0.0)))
    run.record["network"]["arch"] = mine
    run.evaluation["ruled_out"] = {mine: "it needs /home/private/x.npy", "gram": "it needs training images"}
    write_report([run], tmp_path / "out")
    text = "".join(path.read_text("utf-8") for path in (tmp_path / "out").rglob("*.*") if path.is_file())
    assert not re.search("private/|/private|secret", text)
    assert "Mine@bank=..." in text
    assert "gram: it needs training images" in text


def test_a_new_report_leaves_nothing_of_the_last_and_all_of_the_users(tmp_path, no_plots):
    runs = [write_run(tmp_path / "run")]
    write_report(runs, tmp_path, baseline="msp")
    (tmp_path / "tables/mine.csv").touch()
    assert (tmp_path / "tables/baseline-fpr95.csv").exists()
    write_report(runs, tmp_path)
    assert not (tmp_path / "tables/baseline-fpr95.csv").exists()
    assert (tmp_path / "tables/mine.csv").exists()


def test_an_unknown_baseline_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(InputError, match="Choose from: msp, energy, mahalanobis"):
        write_report([write_run(tmp_path / "run")], tmp_path / "out", baseline="knn")
    assert not (tmp_path / "out").exists()


def copies(run, n, change):
    """Runs that share one folder's arrays."""
    return [Run(run.path, run.record | change(index), run.evaluation) for index in range(n)]


def test_reading_and_memory_grow_in_proportion_to_500_runs(tmp_path, no_plots, monkeypatch):
    run = write_run(tmp_path / "run", counts=50)
    reads, read = [], Folder.outputs
    monkeypatch.setattr(Folder, "outputs", lambda *arguments: reads.append(1) or read(*arguments))

    def cost(n):
        def change(index):
            settings = {"seed": index // 10, "objective": ("erm", "irm")[index % 2]}
            data = {"r": 0.5 + index // 2 % 5 / 10}
            return {"settings": run.record["settings"] | settings, "data": run.record["data"] | data}

        reads.clear()
        tracemalloc.start()
        text = write_report(copies(run, n, change), tmp_path / str(n)).read_text("utf-8")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return len(reads), peak, text.count("<tr")

    few, many = cost(50), cost(500)
    assert many[0] <= 10 * few[0]
    assert many[1] <= 3 * few[1]
    assert many[2] == few[2]


def test_1000_classes_in_100_environments_give_a_short_page(tmp_path, no_plots):
    counts = np.zeros((1000, 100), int)
    np.add.at(counts, (np.arange(3000) % 1000, np.random.default_rng(0).integers(100, size=3000)), 1)
    names = {"classes": tuple(map(str, range(1000))), "envs": tuple(map(str, range(100))), "ood": (), "detectors": ()}
    write_report([write_run(tmp_path / "run", counts=counts, audit=True, r=None, margin=9.0, **names)], tmp_path)
    assert sum(file.stat().st_size for file in [tmp_path / "report.html", *tmp_path.glob("tables/*")]) < 2_000_000


def test_500_settings_give_a_short_page_and_a_complete_file(tmp_path, no_plots):
    write_run(tmp_path / "run")
    (run,) = open_runs(tmp_path)
    runs = copies(run, 500, lambda i: {"recipe": str(i), "settings": run.record["settings"] | {"lr": i + 1}})
    text = write_report(runs, tmp_path).read_text("utf-8")
    assert text.count('class="study"') == MOST_STUDIES
    assert "controlled protocol, lr 499" in text
    assert len((tmp_path / "results.csv").read_text().splitlines()) == 1 + 500 * 6
