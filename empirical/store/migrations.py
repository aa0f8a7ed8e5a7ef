"""Bringing what an earlier release stored up to today's schema. It happens on reading, and changes no file."""

from empirical.store.schema import Evaluation

# 0.1.0 knew a built-in detector by the digest of its file. Each of these is that detector's first revision.
FIRST_REVISIONS = {
    "56c01fd0f3b36286",  # msp
    "a80aa4d370d12a9f",  # odin
    "d4cc804b64148244",  # mahalanobis
    "e76d5c4819e8ff5f",  # energy
    "e98a4c40efa3cdf1",  # gram
    "6923e4f45231afa2",  # knn
    "12eed1bfb1278eae",  # mahalanobis_plus
    "b3d95781791aafe6",  # sprod
    "67fde9af63cc93fa",  # contrast
    "661c4ae2f2cb40ad",  # borrowed
}


def migrate(evaluation: Evaluation) -> Evaluation:
    evaluation.setdefault("attributes", {})
    for detector in evaluation["detectors"].values():
        if detector["source"] in FIRST_REVISIONS:
            detector["source"] = "revision 1"
    return evaluation
