"""`solve` against values computed independently in 30-digit arithmetic."""

import json
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

from theory.model import GaussianModel, default_model
from theory.solve import solve

CASES = {
    case["name"]: case
    for case in json.loads((Path(__file__).parents[1] / "cases" / "theory_golden.json").read_text())["cases"]
}


def leaves(value, path=()):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, key))
    else:
        yield path, value


@pytest.mark.parametrize("name", CASES)
def test_solve_matches_in_full(name):
    collinear = name.startswith("collinear")
    with pytest.warns(UserWarning, match="nearly collinear") if collinear else nullcontext():
        found = dict(leaves(solve(GaussianModel(**CASES[name]["inputs"]))))
    expected = dict(leaves(CASES[name]["outputs"]))
    assert found.keys() - {("quadrature", "auroc_ceiling")} == expected.keys()
    for path, value in expected.items():
        if value is None or isinstance(value, bool):
            assert found[path] is value, path
        else:
            rtol, atol = (0, 1e-8) if path[0] == "quadrature" else (1e-6, 1e-7) if collinear else (1e-9, 1e-12)
            np.testing.assert_allclose(found[path], value, rtol, atol, err_msg=str(path))


def test_default_model_is_the_golden_one():
    assert default_model().to_json() == CASES["default"]["inputs"]
