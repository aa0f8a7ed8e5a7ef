"""What an OOD set's control does to the ID images, and so what may move a score besides the content."""

from collections.abc import Collection, Iterable

from empirical.store.run import Run
from empirical.tasks.ood import EMPTIED

RESIZING, INPAINTING = "resizing", "inpainting"
DESCRIPTIONS = {
    RESIZING: "ID test images against the same images put through the OOD set's sizes and resizing.",
    INPAINTING: "For emptied images, ID test images against the same with a hole beside their object filled.",
}


def treatments(runs: Iterable[Run], ood_sets: Collection[str]) -> list[str]:
    specs = {ood.spec for run in runs for name, ood in run.ood.items() if name in ood_sets}
    return sorted({INPAINTING if spec == EMPTIED else RESIZING for spec in specs}, reverse=True)


def treatment(runs: Iterable[Run], ood_sets: Iterable[str]) -> str:
    """To stand in a sentence on those sets."""
    return " or ".join(treatments(runs, set(ood_sets)))
