"""What is handed to `sbatch`, here a script that notes its input and refuses it."""

import os
from functools import partial

import pytest
import toy

import empirical
from empirical.runs import slurm


@pytest.fixture
def scripts(tmp_path, monkeypatch):
    refusal = "sbatch: error: invalid partition specified: nowhere"
    for name in ("srun", "sbatch"):
        (tmp_path / name).write_text(f'#!/bin/sh\ncat "$1" >> {tmp_path}/scripts\necho "{refusal}" >&2\nexit 1\n')
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    return tmp_path / "scripts"


def test_a_clock_time_becomes_minutes_arrays_are_split_and_a_refusal_is_one_line(toy_manifest, scripts, monkeypatch):
    monkeypatch.setattr(slurm, "LARGEST_ARRAY", 3)
    launcher = partial(slurm.submit, options={"time": "02:00:00", "partition": "nowhere"})
    done = empirical.sweep(empirical.grid(toy.settings(toy_manifest), seed=range(5)), scripts.parent, launcher=launcher)
    lines = scripts.read_text().splitlines()
    assert [line for line in lines if "--array" in line] == ["#SBATCH --array=0-2%3", "#SBATCH --array=0-1%2"]
    assert "#SBATCH --time=120" in lines and len(done.failures) == 5
    for error in done.failures.values():
        assert isinstance(error, empirical.InputError) and "invalid partition" in str(error) and "\n" not in str(error)


def test_a_time_that_is_none_is_refused():
    with pytest.raises(empirical.InputError, match="time must be"):
        slurm.minutes("two hours")
