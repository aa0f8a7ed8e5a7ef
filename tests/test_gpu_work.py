"""`make gpu`, on the CPU."""

import json
from types import SimpleNamespace

import generated_data
import pytest

from benchmarks import gpu


@pytest.fixture
def call(tmp_path):
    def statuses(*words):
        folders = [f"--{option}={tmp_path / option}" for option in ("work", "out", "data-dir")]
        code = gpu.main(["--tiny", *folders, *words])
        results = json.loads((tmp_path / "out" / "pieces.json").read_text())
        assert code == any(result["status"] == "failed" for result in results.values())
        return {name: result["status"] for name, result in results.items()}

    return statuses


@pytest.fixture
def pieces(monkeypatch):
    """Makes each keyword a piece that runs one Python statement."""

    def use(**statements):
        monkeypatch.setattr(gpu, "PIECES", {name: f'timeit -n1 -r1 "{code}"' for name, code in statements.items()})
        monkeypatch.setitem(gpu.TINY, "timeit", "")

    return use


def test_an_experiment_is_skipped_until_its_data_is_there(call, tmp_path):
    assert call("table-9-r0.9") == {"table-9-r0.9": "skipped"}
    assert "Waterbirds is not in" in (tmp_path / "out" / "results.md").read_text()
    generated_data.waterbirds(tmp_path / "data-dir" / "waterbirds")
    assert call("table-9-r0.9") == {"table-9-r0.9": "done"}
    assert "cdann" in (tmp_path / "out" / "results.md").read_text()


def test_each_call_takes_the_next_pieces_and_none_holds_up_the_rest(call, pieces, tmp_path):
    once = f"import os; os.mkdir('{tmp_path}/made')"
    pieces(lacking="import no_such_package", broken="1 / 0", once=once, last="pass")
    assert call("--pieces", "2") == {"lacking": "skipped", "broken": "failed", "once": "done"}
    assert "ZeroDivisionError" in (tmp_path / "out" / "results.md").read_text()
    assert call("--pieces", "1") == {"lacking": "skipped", "broken": "failed", "once": "done", "last": "done"}
    assert call("once")["once"] == "failed"  # named, so it ran again


@pytest.mark.parametrize(("resumes", "second"), [(True, "stopped"), (False, "failed")])
def test_a_piece_is_stopped_in_time_and_given_up_only_if_it_cannot_resume(call, pieces, monkeypatch, resumes, second):
    pieces(deaf="import signal, time; signal.signal(signal.SIGINT, signal.SIG_IGN); time.sleep(600)", later="pass")
    monkeypatch.setattr(gpu, "GRACE", 0.1)
    monkeypatch.setattr(gpu, "time", SimpleNamespace(monotonic=lambda: 0))  # so that setting up takes no time
    if resumes:
        monkeypatch.setattr(gpu, "SWEEP", "timeit")
    assert call("--minutes", "0") == {}
    assert call("--minutes", "0.01", "--pieces", "1") == {"deaf": "stopped"}
    assert call("--minutes", "0.01", "--pieces", "1") == {"deaf": second}


def test_without_a_gpu_there_is_one_message(monkeypatch, tmp_path):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(SystemExit, match="no CUDA GPU"):
        gpu.main(["--work", str(tmp_path)])
