"""What keeps a run's detector from being exported, as far as that shows without loading its network."""

from collections.abc import Collection

from empirical.models.from_embeddings import STORED
from empirical.models.from_pt2 import FromPt2
from empirical.models.loader import kept_in
from empirical.specs import Spec
from empirical.store.run import Run


def obstacle(run: Run, detector: str, needs: Collection[str]) -> str | None:
    """The reason, and a way out. `needs` are the detector's."""
    arch = kept_in(run.path) or run.network.arch
    if arch == STORED:
        return "the run was made from stored embeddings, and has no network"
    if run.preprocessing.transform:
        return "--transform is Python code, which no guard holds. Repeat the run with --input-size, --mean and --std"
    if arch.lower().endswith(".onnx"):
        return "its network is an ONNX file, which torch cannot trace. Audit the model that the file was made from"
    if arch.lower().endswith(".pt2") and FromPt2(arch).input_shape()[0]:
        return "its network takes batches of one size only. Export that with a dynamic batch, and audit it again"
    if "gradient" in needs:
        return "it takes a gradient for each image, and a guard only runs forward. Choose another detector"
    if Spec.parse(run.detectors[detector].spec).name == "gram":
        return "it works through a batch piece by piece, which one graph cannot do. Choose another detector"
    return None
