import errno
import os
import signal
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import toy

import empirical
from empirical.analysis.figures import cross_entropy
from empirical.analysis.studies import compare
from empirical.runs import sweep as sweeps
from empirical.runs.execute import execute
from empirical.runs.plan import plan
from empirical.runs.slurm import submit
from empirical.store.run import open_runs
from empirical.training.trainer import Diverged
from theory.support.errors import InputError

# Runs spood, and sends it a signal just before the n-th rename of a file of some name.
INTERRUPTED = """
import os, pathlib, signal as signals, sys
from spood.app import main

name, count, signal = sys.argv.pop(1), int(sys.argv.pop(1)), int(sys.argv.pop(1))
signals.signal(signals.SIGINT, signals.default_int_handler)  # a background job starts with it ignored
rename, seen = pathlib.Path.replace, []

def replace(self, target):
    seen.extend([target] * (target.name == name))
    if len(seen) == count:
        os.truncate(self, self.stat().st_size // 2)
        os.kill(os.getpid(), signal)
    return rename(self, target)

pathlib.Path.replace = replace
main()
"""
ONE_THREAD = {"OMP_NUM_THREADS": "1"}


def spood(*arguments, code="from spood.app import main; main()"):
    line = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.Popen(
        line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=os.environ | ONE_THREAD
    )


def numbers(out):
    return [(run.path.name, run.weights_file.read_bytes(), run.evaluation) for run in open_runs(out)]


@pytest.fixture(scope="module")
def unbroken(toy_manifest, tmp_path_factory):
    """Two runs, each made alone."""
    out = tmp_path_factory.mktemp("unbroken")
    for process in [spood("empirical", "run", *toy.arguments(toy_manifest, out, seed=s, epochs=6)) for s in (0, 1)]:
        assert process.communicate() and process.returncode == 0
    return numbers(out)


def sweep_line(manifest, out, **changes):
    return ["empirical", "sweep", "--seed", "0,1", *toy.arguments(manifest, out, epochs=6, **changes)]


def test_a_sweep_killed_again_and_again_ends_as_the_unbroken_runs(toy_manifest, tmp_path, unbroken):
    line = sweep_line(toy_manifest, tmp_path, checkpoint_every=0)
    for name, count, number in [
        ("checkpoint.safetensors", 8, signal.SIGKILL),  # in the second epoch, halfway through a write
        ("run.json", 1, signal.SIGKILL),
        ("checkpoint.safetensors", 12, signal.SIGINT),
    ]:
        process = spood(name, count, int(number), *line, code=INTERRUPTED)
        _, errors = process.communicate()
        assert process.returncode in (-signal.SIGKILL, 130) and "Traceback" not in errors
        assert list(tmp_path.glob("*/checkpoint.safetensors"))
    assert numbers(tmp_path) == unbroken[:1]  # Ctrl-C left the finished run readable
    assert spood(*line).wait() == 0
    assert numbers(tmp_path) == unbroken
    assert not [*tmp_path.rglob(".partial-*"), *tmp_path.rglob("checkpoint.*")]


def test_two_processes_on_one_folder_train_each_run_once(toy_manifest, tmp_path, unbroken):
    counting = (
        "from empirical.training.trainer import Trainer as T; steps = T.steps\n"
        "T.steps = lambda *a: print('TRAINING') or __import__('time').sleep(1) or steps(*a)\n"
        "from spood.app import main; main()"
    )
    processes = [spood(*sweep_line(toy_manifest, tmp_path), code=counting) for _ in range(2)]
    assert sum(process.communicate()[0].count("TRAINING") for process in processes) == 2
    assert [process.returncode for process in processes] == [0, 0]
    assert numbers(tmp_path) == unbroken


def test_several_devices_share_the_runs(toy_manifest, tmp_path, unbroken):
    assert spood(*sweep_line(toy_manifest, tmp_path, device="cpu,cpu")).wait() == 0
    assert numbers(tmp_path) == unbroken


def test_the_cluster_launcher_gives_the_same_runs_and_names_failures(toy_manifest, tmp_path, unbroken, monkeypatch):
    monkeypatch.setenv(*next(iter(ONE_THREAD.items())))
    requests = [toy.settings(toy_manifest, epochs=6, **changes) for changes in ({}, {"lr": 1e30})]
    done = empirical.sweep(requests, tmp_path, launcher=partial(submit, options={}, cluster="local"))
    assert numbers(tmp_path) == unbroken[:1] and len(done.runs) == 1
    assert "stopped being finite" in str(*done.failures.values())


@pytest.mark.parametrize("tune", [False, True])
def test_requests_that_share_a_training_each_get_their_own_evaluation(toy_manifest, tmp_path, monkeypatch, tune):
    monkeypatch.setattr(sweeps, "GRID", {"lr": (0.02,)})
    base = toy.settings(toy_manifest, epochs=1, detectors=("energy",))
    requests = [base, replace(base, detectors=("msp",)), replace(base, nonspurious_ood=()), replace(base, half="dev")]
    done = empirical.sweep([*requests, base], tmp_path / "together", tune=tune)
    alone = [empirical.sweep([each], tmp_path / f"alone{i}", tune=tune).runs[0] for i, each in enumerate(requests)]
    assert [run.evaluation for run in done.runs] == [run.evaluation for run in alone]
    assert len({run.path for run in done.runs}) == 1


def test_an_objectives_own_defaults_are_never_averaged_with_other_values(toy_manifest, tmp_path):
    """0.001 is the protocol's weight decay, which ASCOOD replaces unless it is asked for."""
    base = toy.settings(toy_manifest, epochs=1)
    requests = [base, replace(base, objective="ascood"), replace(base, objective="ascood", weight_decay=1e-3, seed=1)]
    (study,) = compare(empirical.sweep(requests, tmp_path).runs)
    assert list(study.accuracies.seeds) == [1, 1, 1]


def test_a_failed_run_is_named_stops_no_other_and_is_never_finished(toy_manifest, tmp_path):
    requests = empirical.grid(toy.settings(toy_manifest), lr=[1e30, 0.01])
    done = empirical.sweep(requests, tmp_path)
    assert isinstance(done.failures[plan(requests[0], tmp_path).name], Diverged)
    assert [run.path for run in open_runs(tmp_path)] == [run.path for run in done.runs] != []
    assert not plan(requests[0], tmp_path).has_weights


@pytest.mark.parametrize("name", ["weights.safetensors", "fitted.safetensors", "evaluation-all.json"])
def test_a_full_disk_loses_nothing(toy_manifest, tmp_path, monkeypatch, name):
    first, second = empirical.grid(toy.settings(toy_manifest, epochs=1), seed=[0, 1])
    empirical.run(first, tmp_path)
    before, rename = numbers(tmp_path), Path.replace

    def full(self, target):
        if target.name == name:
            raise OSError(errno.ENOSPC, "No space left on device")
        return rename(self, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", full)
        done = empirical.sweep([replace(first, detectors=("energy", "knn")), second], tmp_path)
    assert "No space left" in str(done.failures[plan(second, tmp_path).name])
    assert numbers(tmp_path)[0][:2] == before[0][:2] and len(numbers(tmp_path)) == 1
    assert len(empirical.sweep([first, second], tmp_path).runs) == 2


def test_tuning_chooses_by_validation_loss_and_never_sees_the_test_set(toy_manifest, tmp_path, monkeypatch):
    monkeypatch.setattr(sweeps, "GRID", {"lr": (1e-5, 0.02, 1e30), "weight_decay": (1e-4, 0.05)})
    base = toy.settings(toy_manifest)
    done = empirical.sweep(empirical.grid(base, seed=[0, 1]), tmp_path, tune=True)
    jobs = [plan(each, tmp_path) for each in empirical.grid(base, lr=[1e-5, 0.02], weight_decay=[1e-4, 0.05])]
    best, *others = sorted(jobs, key=lambda job: cross_entropy(job.folder.outputs(job.task.val.fingerprint)))
    chosen = [(run.record["settings"]["lr"], run.record["settings"]["weight_decay"]) for run in done.runs]
    assert chosen == [(0.02, best.settings.weight_decay)] * 2 and not done.failures
    assert not any(job.folder.outputs_file(job.task.test.fingerprint).exists() for job in others)
    assert len(open_runs(tmp_path)) == 2


@pytest.mark.parametrize(
    ("device", "launcher"), [("cpu,cpu", execute), ("cpu", partial(submit, options={}, cluster="local"))]
)
def test_tuning_in_other_processes_passes_over_a_point_that_diverges(
    toy_manifest, tmp_path, monkeypatch, device, launcher
):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(sweeps, "GRID", {"lr": (1e30, 0.02)})
    done = empirical.sweep([toy.settings(toy_manifest, device=device)], tmp_path, tune=True, launcher=launcher)
    assert [run.record["settings"]["lr"] for run in done.runs] == [0.02] and not done.failures


def test_a_sweep_past_the_limit_is_refused():
    with pytest.raises(InputError, match="at most"):
        empirical.grid(empirical.Settings(), r=[0.25, 0.45], seed=range(6000))
