"""`spood metrics`: OOD metrics for scores computed anywhere."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from .output import Json, percent, print_json, print_table, print_words

app = typer.Typer()

_FILE = ".npy, or text or CSV. A higher score must mean more in-distribution."
_WEIGHTS = "A column of the scores' file, or a file of its own. A weight counts as that many copies of a score."
_BACKWARDS = "That is worse than chance: negate the scores if a higher one means more OOD."
_NAMES = {
    "auroc": "AUROC",
    "fpr95": "FPR95 (ID positive, as in the paper)",
    "fpr95_ood_positive": "FPR95 (OOD positive, as in OpenOOD)",
    "aupr_in": "AUPR in",
    "aupr_out": "AUPR out",
}


@app.command("metrics", epilog="Example: spood metrics id.csv ood.csv --column energy")
def metrics(
    id_scores: Annotated[Path, typer.Argument(help=_FILE)],
    ood_scores: Annotated[Path, typer.Argument(help="The same, for OOD inputs.")],
    column: Annotated[str | None, typer.Option(help="The scores' column: a header, or a position from 1.")] = None,
    ood_column: Annotated[str | None, typer.Option(help="The OOD scores' column, if it is another.")] = None,
    id_weights: Annotated[str | None, typer.Option(help=_WEIGHTS)] = None,
    ood_weights: Annotated[str | None, typer.Option(help="The same, for OOD inputs.")] = None,
    decimal_comma: Annotated[bool, typer.Option("--decimal-comma", help="Read 0,5 as one half.")] = False,
    resamples: Annotated[int | None, typer.Option(help="For the intervals; 0 for none.  [default: 1000]")] = None,
    seed: Annotated[int, typer.Option(help="For the intervals.")] = 0,
    json: Json = False,
) -> None:
    """AUROC, FPR95 and AUPR of your own scores, with bootstrap intervals."""
    from theory.bootstrap import RESAMPLES, bootstrap
    from theory.metrics import ood_metrics
    from theory.support.score_files import read_column, read_weights

    inside = read_column(id_scores, column, decimal_comma)
    outside = read_column(ood_scores, ood_column or column, decimal_comma)
    weights = read_weights(id_scores, id_weights, decimal_comma), read_weights(ood_scores, ood_weights, decimal_comma)
    measured = ood_metrics(inside.values, outside.values, *weights)
    result: dict[str, Any] = asdict(measured)
    if resamples != 0:
        drawn = bootstrap(inside.values, outside.values, *weights, resamples=resamples or RESAMPLES, seed=seed)
        result |= drawn.intervals(measured)
    if json:
        return print_json(result)
    print_words(
        f"A threshold that keeps 95% of the ID scores accepts {measured.fpr95:.1%} of the OOD scores.",
        f"An ID score beats an OOD score {measured.auroc:.1%} of the time.",
        _BACKWARDS if measured.auroc < 0.5 else "",
    )
    sizes = [
        f"{len(scores.values):,} {side} scores" + (f" ({scores.name})" if scores.name else "")
        for side, scores in (("ID", inside), ("OOD", outside))
    ]
    rows = [
        (name, percent(result[key], 2), " to ".join(percent(end, 2) for end in result.get(f"{key}_ci", ())))
        for key, name in _NAMES.items()
    ]
    return print_table(" against ".join(sizes), ["metric", "%", "95% interval"], rows)
