"""OOD sets whose resolution is not that of the ID images."""

import csv

import numpy as np
import pytest
import toy
from made_up_runs import write_run

import empirical
from empirical.analysis.difference import paired_difference
from empirical.analysis.findings import gap
from empirical.analysis.studies import compare
from empirical.data.preprocessing import Preprocessing
from empirical.data.resolution import resolution
from empirical.report.formats import frame_as_csv
from empirical.report.results import detectors
from empirical.report.tables import every_result
from empirical.store.run import open_runs
from spood.results import print_run, print_sweep
from theory.metrics import fpr95


@pytest.mark.parametrize(
    ("ood", "inside", "preprocessing", "expected"),
    [
        (32, 128, Preprocessing(resize=(256, 256), crop=224), "lower"),
        (500, 128, Preprocessing(resize=(256, 256), crop=224), "higher"),
        (125, 128, Preprocessing(resize=(256, 256), crop=224), "same"),
        (32, 28, Preprocessing(resize=(28, 28)), "same"),
        (300, 2000, Preprocessing(resize=256, crop=224), "same"),
        (32, 128, Preprocessing(resize=(28, 28), transform="mine.py:scale"), "lower"),
    ],
)
def test_only_a_difference_that_reaches_the_network_counts(ood, inside, preprocessing, expected):
    assert resolution([[ood, ood]], [[inside, inside]], preprocessing) == expected


def test_a_minority_of_thumbnails_counts():
    assert resolution([[32, 32]] * 2 + [[300, 300]] * 8, [[300, 300]], Preprocessing(resize=256)) == "lower"


def test_blur_alone_moves_the_plain_figures_and_neither_the_matched_ones_nor_the_answers(tmp_path):
    plan = {"margin": 2.0, "shift": 0.0, "detectors": (("energy", 0.0), ("msp", 0.0))}
    sharp, blurred = write_run(tmp_path / "a", **plan), write_run(tmp_path / "b", blur=9.0, **plan)
    assert (blurred.results[1].fpr95, sharp.results[1].fpr95 > 0.3) == (0, True)
    assert blurred.results[1].matched_fpr95 == pytest.approx(sharp.results[1].fpr95)
    assert blurred.results[0].matched_fpr95 is sharp.results[1].matched_fpr95 is None
    first, second = (gap(compare([run])[0]).difference for run in (sharp, blurred))
    assert (first.mean, *first.ci) == pytest.approx((second.mean, *second.ci))


def test_a_difference_is_between_matched_figures(tmp_path):
    run = write_run(tmp_path, blur=9.0)
    msp, _, mahalanobis = (result.matched_fpr95 for result in run.results[1::2])
    assert paired_difference([run], "mahalanobis", "msp", "textures")["fpr95"].mean == mahalanobis - msp != 0


def test_both_figures_are_printed_and_written(tmp_path, capsys):
    run = write_run(tmp_path, blur=9.0)
    matched = f"{100 * run.results[1].matched_fpr95:.1f}"
    for show in (print_run, lambda run: print_sweep([run])):
        show(run)
        assert matched in capsys.readouterr().out
    row = list(csv.DictReader(frame_as_csv(every_result(compare([run]))).splitlines()))[1]
    assert (float(row["fpr95"]), float(row["matched_fpr95"])) == (0, run.results[1].matched_fpr95)
    table = detectors(compare([run])[0], []).items[1]
    assert (table.columns[-1], str(table.rows[0][-1])) == ("textures\n(non-spurious, matched)", matched)


def test_the_released_protocol_keeps_the_papers_figure_alone(tmp_path):
    assert write_run(tmp_path, blur=9.0, protocol="released").results[1].matched_fpr95 is None


def test_a_run_of_the_first_release_gets_the_new_figures_and_its_files_stay_as_they_are(tmp_path):
    write_run(tmp_path, blur=9.0, n_ood=4, first_release=True)
    before = {file: file.read_bytes() for file in tmp_path.rglob("*.*")}
    (run,) = open_runs(tmp_path)
    result, textures = run.summary()["results"][1], run.ood["textures"]
    assert result["matched_fpr95"] == fpr95(textures.control.scores("msp"), textures.scores("msp"))
    assert run.evaluation["results"][1]["fpr95_ci"] == [0, 0]
    assert result["fpr95_ci"] == pytest.approx([0, 1 - 0.025 ** (1 / 4)])
    assert before == {file: file.read_bytes() for file in tmp_path.rglob("*.*")}


def test_a_real_run_reduces_whichever_images_are_the_sharper(tmp_path):
    rng, manifest = np.random.default_rng(0), toy.write_manifest(tmp_path / "data", ood=False)
    sides = {"small": 6, "same": toy.SIDE, "large": 48}
    for name, side in sides.items():
        (tmp_path / name).mkdir()
        for index in range(10):
            toy.picture(rng, None, None, side=side).save(tmp_path / name / f"{index}.png")
    folders = tuple(str(tmp_path / name) for name in sides)
    settings = toy.settings(
        manifest, arch=f"{toy.__file__}:pooled_net", input_size=24, epochs=1, nonspurious_ood=folders
    )
    run = empirical.run(settings, tmp_path / "runs")

    small, _, large = run.ood.values()
    assert [ood.resolution for ood in run.ood.values()] == ["lower", "same", "higher"]
    expected = [
        fpr95(small.control.scores("energy"), small.scores("energy"), small.control.outputs.weight),
        None,
        fpr95(run.test.scores("energy"), large.reduced.scores("energy"), run.test.outputs.weight),
    ]
    assert [result.matched_fpr95 for result in run.results] == expected
    assert not np.allclose(large.reduced.scores("energy"), large.scores("energy"))


def test_a_sharper_set_that_was_stored_without_its_reduced_images_is_marked(tmp_path, capsys):
    run = write_run(tmp_path)
    run.evaluation["ood"]["textures"]["resolution"] = "higher"
    assert list(compare([run])[0].means.confounded[:2]) == [False, True]
    print_run(run)
    assert "less sharp than textures. Repeat the run" in capsys.readouterr().out
