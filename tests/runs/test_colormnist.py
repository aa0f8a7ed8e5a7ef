"""The real task, end to end."""

from dataclasses import replace

import pytest
import toy

import empirical
from empirical import Settings
from empirical.paper.reproduce import AS_IN_PAPER, NOT_RUN, SUBSTITUTE, Reproduction


@pytest.mark.parametrize("protocol", ["controlled", "released"])
def test_resnet18_learns_and_the_control_tells_the_protocols_apart(tmp_path, protocol):
    settings = Settings(protocol=protocol, epochs=1, detectors=("mahalanobis@last",), nonspurious_ood=(), half="dev")
    run = empirical.run(settings, tmp_path)
    (result,) = run.evaluation["results"]
    assert run.evaluation["accuracy"] > 0.99
    assert result["control_auroc"] > 0.8 if protocol == "released" else abs(result["control_auroc"] - 0.5) < 0.04


def test_a_table_marks_each_cell(tmp_path):
    settings = Settings(arch=f"{toy.__file__}:pooled_net", epochs=1, data_dir=tmp_path, half="dev")
    work = Reproduction([4, 2], settings, [0], tmp_path)
    cells, done = work.measure()
    statuses = {(cell.table, cell.ood): cell.status for cell in cells}
    assert [statuses[4, name] for name in ("spurious", "lsun", "noise")] == [AS_IN_PAPER, NOT_RUN, SUBSTITUTE]
    assert statuses[2, "spurious"] == NOT_RUN and work.plan().runs_trained == 3
    measured = [c.measured.mean for c in cells if (c.table, c.ood, c.metric) == (4, "spurious", "fpr95")]
    assert measured == [run.evaluation["results"][0]["fpr95"] for run in done.runs]


def test_other_ood_digits_reuse_the_training_and_can_be_scored(tmp_path):
    settings = Settings(arch=f"{toy.__file__}:pooled_net", epochs=1, detectors=("msp",), half="dev", nonspurious_ood=())
    first, second = (empirical.run(replace(settings, ood_digits=digits), tmp_path) for digits in (None, (2,)))
    assert first.path == second.path and first.evaluation["as_in_paper"] and not second.evaluation["as_in_paper"]
    (scored,) = empirical.add_detectors(empirical.open_runs(tmp_path), ["energy"])
    assert scored.evaluation["results"][0]["n_ood"] == second.evaluation["results"][0]["n_ood"] == 516
