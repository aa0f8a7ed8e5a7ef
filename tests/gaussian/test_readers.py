import numpy as np
import pandas as pd
import pytest

from theory.model import load_model
from theory.support.delimited import read_table
from theory.support.errors import InputError
from theory.support.score_files import read_column, read_weights

SCORES = [0.5, -1.25, 3.75]


@pytest.fixture
def saved(tmp_path):
    def save(text, name="file.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "text",
    [
        'path,label\n"a,b.png",007\nc.png,NA\n',
        "\ufeffPath;LABEL\r\na,b.png;007\r\n;\r\nc.png;NA\r\n",
        "sep=|\npath|label\na,b.png|007\nc.png|NA",
        "Birds, by hand; draft\n\n path \t label \t\na,b.png\t 007\t\n\nc.png\tNA\t\n",
        'note,label,path\n,007,"a,b.png"\nnote,label,path\nx,NA,c.png\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(saved, text):
    table = read_table(saved(text), ("path", "label"))
    assert (table.column("path"), table.column("Label")) == (["a,b.png", "c.png"], ["007", "NA"])
    assert ["c.png" in line for line in text.splitlines()].index(True) + 1 == table.lines[-1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,class\na,b\n", "no column 'label'.*line 1 has: path, class"),
        ("path,label\na,b,c\n", "line 2: 3 cells under 2"),
        ('path,label\na,b\n"c,d\ne,f\n', "line 3.*quotes"),
        ("path,label,Label\na,b,c\n", "2 columns named"),
        ("path,label\n".encode("utf-16"), "not UTF-8"),
        ("\n,\n", "empty"),
    ],
)
def test_a_bad_table_is_explained(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_table(saved(text), ("path", "label")).column("label")


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("0.5\n-1.25\n3.75\n", {}),
        ("0.5\n-1.25\n3.75\n", {"column": "1"}),
        ("\ufeff 5e-1\r\n\r\n−1.25\r\n+3.75", {}),
        ('Run 3, energy\n""\nscore\n0.5\n-1.25\n3.75\n', {}),
        ("# r = 0.45\n0.5\n-1.25\n3.75\n", {}),
        ("path,score\na.png,0.5\nb.png,-1.25\nc.png,3.75\n", {}),
        ("file,class,energy\nv1.2/01.png,cat,0.5\nb (2).JPG,n02,-1.25\n3.png,site-4,3.75\n", {}),
        ("path;score\na.png;0,5\nb.png;-1,25\nc.png;3,75\n", {}),
        ('score\n"0,5"\n"-1,25"\n"3,75"\n', {}),
        ("score\n0,5\n-1,25\n3,75\n", {"decimal_comma": True}),
        ("0,500\n-1,250\n3,750\n", {"decimal_comma": True}),
        ("index,score\n1,0.5\n2,-1.25\n3,3.75\n", {}),
        ('"","x"\n"1",0.5\n"2",-1.25\n"3",3.75\n', {}),
        ("seed,0\nmsp\tEnergy Score\n9\t0.5\n8\t-1.25\n7\t3.75\n", {"column": "energy_score"}),
        ("# msp energy\n9 0.5\n8  -1.25\n7 3.75\n", {"column": "energy"}),
        ("9,0.5\n8,-1.25\n7,3.75\n", {"column": "2"}),
        (pd.Series(SCORES).to_csv(), {}),
        (pd.Series(SCORES, [7, 3, 9], name="score").to_csv(), {}),
        (pd.Series(SCORES).to_csv(index=False), {"column": "0"}),
        (pd.DataFrame(np.c_[[1.0, 2, 3], SCORES]).to_csv(index=False), {"column": "1"}),
    ],
)
def test_scores_read_the_same_however_they_were_saved(saved, text, options):
    assert read_column(saved(text), **options).values.tolist() == SCORES


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("0,5\n1,25\n2,75\n", {}, "--decimal-comma"),
        ("0,5\n1,25\n2,75\n", {"column": "1"}, "--decimal-comma"),
        ("score\n0,5\n1\n2,75\n", {"column": "score"}, "--decimal-comma"),
        ("path,score\na,0,5\nb,1,25\n", {"column": "score"}, "3 cells under 2"),
        ("path;score\na;1,234\nb;5\n", {}, "--decimal-comma"),
        ("path;score\na;1.234,5\n", {}, "thousands"),
        ("0,0.5\n1,0.7\n", {}, "2 columns"),
        ("score,label\n1,0\n2,0\n3,0\n", {}, "2 columns"),
        ("label,score\n1,tensor(2.5012)\n0,tensor(1.7300)\n", {}, "2 columns.*--column"),
        ("label,score\n1,tensor(2.5012)\n0,tensor(1.7300)\n", {"column": "score"}, "'tensor.2.5012.' on line 2"),
        ("weight,msp\n0.5,tensor(3)\n1.5,tensor(-2)\n", {}, "2 columns"),
        ("weight,msp\n0.5,np.float32(2.5)\n1.5,np.float32(1e-05)\n", {}, "2 columns"),
        ("weight,msp\n0.5,\"tensor(2.5, device='cuda:0')\"\n", {}, "2 columns"),
        ("weight,msp\n0.5,tensor(nan)\n", {}, "2 columns"),
        ("weight,msp\n0.5,\n1.5,\n", {}, "2 columns"),
        ("weight,score\n0.5,error\n1.5,error\n", {}, "2 columns"),
        ("label,msp\n1,failed\n0,failed\n", {}, "may be labels"),
        ("path,label\na.png,1\nb.png,0\n", {}, "may be labels"),
        ("0.5,0.7,0.9\n", {}, "3 columns"),
        ("msp,energy\n1.5,2.5\n", {"column": "odin"}, "no column 'odin'.*msp, energy"),
        (pd.Series(SCORES).to_csv(index=False), {}, "header that pandas writes"),
        (pd.Series([1, None, 2], name="score").to_csv(index=False), {}, "line 3: a score is missing"),
        ("1\nnan\n2\nNaN\n", {}, "2 of 4 values are NaN.*line 2"),
        ("N/A\n1\n2\n", {}, "'N/A' on line 1"),
        ("score\nabout 0.5\n1\n", {}, "line 2"),
        ("path,score\na,\nb,1\n", {}, "line 2"),
        ("1\n2\nerror\n3\n", {}, "'error' on line 3"),
        ("path,score\na,1\nb,2\nMean,1.5\n", {}, "summary"),
        ("tensor(0.5)\n", {}, "no numbers"),
        ("", {}, "empty"),
    ],
)
def test_doubtful_scores_are_refused(saved, text, options, message):
    with pytest.raises(InputError, match=message):
        read_column(saved(text), **options)


def test_arrays(tmp_path):
    path = tmp_path / "scores.npy"
    np.save(path, np.float32(SCORES)[:, None])
    assert read_column(path).values.tolist() == SCORES
    with pytest.raises(InputError, match="neither a file"):
        read_weights(path, "typo.npy")
    np.save(path, np.c_[[1, 2, 3], SCORES])
    assert read_column(path, "2").values.tolist() == SCORES
    with pytest.raises(InputError, match=r"shape \(3, 2\)"):
        read_column(path)


def test_pickled_and_truncated_arrays_are_refused(saved, tmp_path):
    np.save(tmp_path / "pickled.npy", np.array([{}], object))
    np.save(tmp_path / "whole.npy", np.ones(100))
    for path in (
        tmp_path / "pickled.npy",
        saved((tmp_path / "whole.npy").read_bytes()[:-8], "cut.npy"),
        saved("", "empty.npy"),
    ):
        with pytest.raises(InputError, match="not a whole"):
            read_column(path)


def test_json_and_toml_models_agree(saved):
    first = load_model(saved('\ufeff{"mu_inv": [1], "sigma_inv": 2, "mu_env": [[1], [2]]}', "model.JSON"))
    second = load_model(saved("mu_inv = [1]\nsigma_inv = 2\nmu_env = [[1], [2]]", "model.toml"))
    assert first.to_json() == second.to_json()
    assert (first.sigma_out, first.env_weights.tolist()) == (2, [0.5, 0.5])


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ('"eta": 1', "eta"),
        ('"eta": "0.5"', "must be a number"),
        ('"eta": true', "must be a number"),
        ('"sigma_inv": NaN', "finite"),
        ('"sigma_env": [1, 0]', "positive"),
        ('"sigma_env": [1]', "one per environment"),
        ('"env_weights": [0.5, 0.6]', "sum to 1"),
        ('"env_weights": [1.5, -0.5]', "negative"),
        ('"sigma_inv": 1e9', "at least"),
        ('"sigma_env": 1e-9', "standard deviations"),
        ('"sigma": 1', "Unknown key 'sigma'"),
        ('"mu_inv": [2]', "twice"),
        ("oops", "not valid JSON"),
    ],
)
def test_a_bad_model_is_explained_in_one_line(saved, extra, message):
    with pytest.raises(InputError, match=message) as raised:
        load_model(saved(f'{{"mu_inv": [1], "mu_env": [[1], [2]], {extra}}}', "model.json"))
    assert "model.json" in str(raised.value)
    assert "\n" not in str(raised.value)
