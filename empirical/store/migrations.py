"""Bringing what an earlier release stored up to today's schema. It happens on reading, and changes no file."""

from empirical.store.schema import Evaluation

# 0.1.0 knew a built-in detector by the digest of its file. Each of these is that detector's first revision.
FIRST_REVISIONS = {
    *("56c01fd0f3b36286", "a80aa4d370d12a9f", "d4cc804b64148244", "e76d5c4819e8ff5f", "e98a4c40efa3cdf1"),
    *("6923e4f45231afa2", "12eed1bfb1278eae", "b3d95781791aafe6", "67fde9af63cc93fa", "661c4ae2f2cb40ad"),
}


def migrate(evaluation: Evaluation) -> Evaluation:
    evaluation.setdefault("attributes", {})
    for detector in evaluation["detectors"].values():
        if detector["source"] in FIRST_REVISIONS:
            detector["source"] = "revision 1"
    return evaluation
