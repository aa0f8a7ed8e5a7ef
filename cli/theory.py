"""`spood theory`: the Gaussian model."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from theory.support.errors import InputError, listing

from .output import DEFAULT_OUT, Json, Out, percent, print_json, print_table, print_words
from .theory_answers import on_betas, on_checks, on_correlations, on_solution

if TYPE_CHECKING:
    from theory.checks import Check
    from theory.correlated import CorrelatedModel
    from theory.model import GaussianModel
    from theory.sweep import Point

app = typer.Typer(
    help="The Gaussian models, solved exactly.", epilog="Example: spood theory sweep-r --a 3.19", no_args_is_help=True
)

ModelFile = Annotated[
    Path | None,
    typer.Option(
        "--model",
        help="JSON or TOML with mu_inv, mu_env and optionally sigma_inv, sigma_env, env_weights, eta, sigma_out.",
    ),
]
Seed = Annotated[int, typer.Option(help="For every random draw.")]


@app.command(epilog="Example: spood theory solve --model model.toml --json")
def solve(model_file: ModelFile = None, json: Json = False) -> None:
    """The short-cut (p, beta), and every classifier's exact risks and detection rates."""
    from theory.solve import solve

    model = _model(model_file)
    solution = solve(model)
    return print_json(solution) if json else _print_solution(model, solution)


@app.command(epilog="Example: spood theory verify --seed 3")
def verify(model_file: ModelFile = None, seed: Seed = 0, json: Json = False) -> None:
    """Check the paper's statements and spood's by two routes, on a given or random model. Exits 1 on a failure."""
    from theory.correlated_checks import verify_correlated
    from theory.model import random_model
    from theory.verify import verify

    model = _model(model_file, lambda: random_model(seed))
    of_paper, of_spood = verify(model, seed), verify_correlated(seed)
    checks = of_paper + of_spood
    passed = all(check.passed for check in checks)
    if json:
        print_json({"passed": passed, "model": model.to_json(), "checks": [check.to_json() for check in checks]})
    else:
        print_words(on_checks(checks))
        _print_checks(str(model_file or f"a random model (seed {seed})"), of_paper, of_spood)
    if not passed:
        raise typer.Exit(1)


@app.command("sweep-beta", epilog="Example: spood theory sweep-beta --betas 0,0.5,1,2 --out runs/theory")
def sweep_beta(
    model_file: ModelFile = None,
    betas: Annotated[str | None, typer.Option(help="A comma list.  [default: 0,0.5,1,2,4,8, over sigma_env]")] = None,
    samples: Annotated[int, typer.Option(help="Monte Carlo inputs of each kind at each beta; 0 for none.")] = 50_000,
    seed: Seed = 0,
    out: Out = DEFAULT_OUT,
    json: Json = False,
) -> None:
    """Risk and detection rates as the short-cut grows: a table, a CSV and a figure."""
    from theory.sweep import sweep_beta, write_csv

    model = _model(model_file)
    points = sweep_beta(model, None if betas is None else _floats("--betas", betas), samples, seed)
    table, picture = out / "sweep-beta.csv", out / "sweep-beta.png"
    rows = list(map(asdict, points))
    write_csv(table, rows)
    if not json:
        print_words(on_betas(points))
        _print_sweep(model, points)

    from theory.plots import plot_sweep

    plot_sweep(picture, model, points)
    if json:
        print_json({"model": model.to_json(), "csv": table, "figure": picture, "results": rows})
    else:
        print(f"Wrote {table} and {picture}")


@app.command("sweep-r", epilog="Example: spood theory sweep-r --a 3.19 --r 0.5,0.9,0.998 --n 20264")
def sweep_r(
    a: Annotated[float, typer.Option(help="The margin: without correlation, two classes' accuracy is Phi(a).")] = 2.0,
    r: Annotated[
        str, typer.Option(help="How often the environment agrees with the label; twice ColorMNIST's r. A comma list.")
    ] = "0.5,0.7,0.9,0.98,0.998",
    tau: Annotated[float, typer.Option(help="The spread of spurious OOD's evidence, where a class has 1.")] = 1.0,
    b: Annotated[float | None, typer.Option(help="See the environment through noise, with this margin.")] = None,
    classes: Annotated[str, typer.Option(help="How many even classes, or each one's size, as in 77,23.")] = "2",
    target: Annotated[float, typer.Option(help="The FPR95, as a fraction, for which to find the accuracy.")] = 0.05,
    n: Annotated[int | None, typer.Option(help="Add logistic regression on this many points.")] = None,
    d: Annotated[int | None, typer.Option(help="Its noise directions.  [default: 512]")] = None,
    weight_decay: Annotated[float | None, typer.Option(help="Its penalty.  [default: 0.001]")] = None,
    env_scale: Annotated[
        float | None, typer.Option(help="The size of its environmental feature.  [default: so large that it is free]")
    ] = None,
    out: Out = DEFAULT_OUT,
    json: Json = False,
) -> None:
    """MSP's rates and the accuracies as the training correlation grows: a table, a CSV and a figure."""
    from theory.correlated import CorrelatedModel, shares
    from theory.correlated_sweep import sweep_r
    from theory.finite import Regression
    from theory.practice import best_fpr95, reweighted_rates
    from theory.sweep import write_csv

    options = {"d": d, "weight_decay": weight_decay, "env_scale": env_scale}
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    if given and n is None:
        raise InputError("--d, --weight-decay and --env-scale describe a finite sample. Give its size with --n.")
    model = CorrelatedModel(a, tau=tau, b=b, priors=shares(_floats("--classes", classes)))
    regression = None if n is None else Regression(n, **given)
    rows = sweep_r(model, _floats("--r", r), regression, target)
    best, reweighted = best_fpr95(model) if model.classes == 2 else None, reweighted_rates(model)
    table, picture = out / "sweep-r.csv", out / "sweep-r.png"
    write_csv(table, rows)
    if not json:
        print_words(on_correlations(rows))
        _print_sweep_r(model, rows, target)
        worst = percent(reweighted.worst_group_accuracy)
        print(f"Reweighting the groups undoes any r below 1, given enough data: the worst group has {worst}%.")
        if best is not None:
            print(f"MSP's FPR95 is then {percent(reweighted.fpr95)}%. No detector's is below {percent(best)}%.")

    from theory.correlated_plots import plot_sweep_r

    plot_sweep_r(picture, model, rows)
    if json:
        described = {
            "a": a,
            "tau": tau,
            "b": b,
            "priors": model.priors,
            "regression": regression and asdict(regression),
        }
        practice = {"best_fpr95": best, "reweighted": asdict(reweighted), "target": target}
        print_json({"model": described, "csv": table, "figure": picture, "results": rows, **practice})
    else:
        print(f"Wrote {table} and {picture}")


@app.command(epilog="Example: spood theory sample --n 1000 --kind spurious_perp --confidence 0.99")
def sample(
    n: Annotated[int, typer.Option(help="How many inputs.")],
    model_file: ModelFile = None,
    kind: Annotated[str, typer.Option(help="id, or spurious or nonspurious followed by _perp or _iso.")] = "id",
    confidence: Annotated[
        float | None, typer.Option(help="Give OOD inputs this output for class +1 under the short-cut (Theorem 1).")
    ] = None,
    seed: Seed = 0,
    out: Out = DEFAULT_OUT,
    json: Json = False,
) -> None:
    """Draw inputs from the model into a CSV."""
    from theory.sampling import write_sample

    path = out / f"sample-{kind}{'' if confidence is None else f'-c{confidence}'}-n{n}-seed{seed}.csv"
    write_sample(path, _model(model_file), n, kind, seed, confidence)
    return print_json({"path": path, "n": n, "kind": kind}) if json else print(f"Wrote {n:,} {kind} inputs to {path}")


@app.command(epilog="Example: spood theory figure --out figures")
def figure(model_file: ModelFile = None, seed: Seed = 0, out: Out = DEFAULT_OUT, json: Json = False) -> None:
    """Draw the paper's Figure 4 from the model: OOD inputs that the short-cut classifier is sure about."""
    from theory.plots import illustration_model, plot_failure

    path = out / "figure-4.png"
    plot_failure(path, _model(model_file, illustration_model), seed)
    return print_json({"figure": path}) if json else print(f"Wrote {path}")


def _model(path: Path | None, otherwise: "Callable[[], GaussianModel] | None" = None) -> "GaussianModel":
    from theory.model import default_model, load_model

    return load_model(path) if path else (otherwise or default_model)()


def _floats(option: str, text: str) -> list[float]:
    try:
        return [float(word) for word in text.split(",") if word.strip()]
    except ValueError:
        raise InputError(f"{option} must be numbers separated by commas, such as 0.5,0.9, not {text!r}.") from None


def _number(value: float | None, digits: int = 4) -> str:
    return "-" if value is None else f"{value:.{digits}g}"


def _print_solution(model: "GaussianModel", solution: dict[str, Any]) -> None:
    from theory.model import OOD_KINDS

    print_words(on_solution(solution))
    print(f"a = {model.a:.6g}, k = {model.k:.6g}")
    if solution["beta"] is not None:
        p, b = (listing(map(_number, solution[key]), 8) for key in "pb")
        print(f"beta = {solution['beta']:.6g}, p = ({p}), b = beta sigma_e = ({b})")
    print()
    rows = [
        [
            name,
            percent(own["zero_one_risk"], 2),
            _number(own["logistic_risk"]),
            *(f"{percent(own['fpr95'][k])} / {percent(own['auroc'][k])}" if own["fpr95"] else "-" for k in OOD_KINDS),
        ]
        for name, own in solution["classifiers"].items()
    ]
    columns = ["classifier", "0-1 risk %", "logistic risk", *OOD_KINDS]
    print_table("Risks, and FPR95 / AUROC of MSP and energy (%)", columns, rows)
    if solution["beta"] is None:
        return
    exact, equal = solution["quadrature"], "" if model.sigma_out == model.sigma_inv else ", if sigma_out = sigma_inv"
    rates = {
        "Mahalanobis": exact["mahalanobis_fpr95"],
        f"Neyman-Pearson optimum{equal}": {"spurious_iso": exact["neyman_pearson_fpr95"]},
        f"floor for any detector{equal}": {"spurious_iso": exact["fpr95_floor"]},
    }
    rows = [[name, *(percent(own.get(kind)) for kind in OOD_KINDS)] for name, own in rates.items()]
    print_table("FPR95 of other detectors on [z_inv, p . z_e] (%)", ["detector", *OOD_KINDS], rows)
    print_table(
        "Theorem 1: an OOD input gets any output c from the short-cut classifier",
        ["c", *(f"{row['c']:g}" for row in solution["theorem1"])],
        [["p . z_e", *(_number(row["projection"]) for row in solution["theorem1"])]],
    )


def _print_checks(subject: str, of_paper: "Sequence[Check]", of_spood: "Sequence[Check]") -> None:
    counterexamples = [check for check in of_paper if check.contradicts is not None]
    for title, shown in (
        (f"The paper's statements, as corrected, on {subject}", [c for c in of_paper if c not in counterexamples]),
        ("Where the printed statement is false, or a condition needless", counterexamples),
        ("spood's statements about the correlated model, on random models", of_spood),
    ):
        rows = [
            (c.statement, c.claim, c.against, _number(c.error, 2), _number(c.tolerance, 2), c.verdict) for c in shown
        ]
        print_table(title, ["statement", "claim", "against", "error", "tolerance", "verdict"], rows, labels=3)
    print("t = p . z_e and a = |mu_inv| / sigma_inv. Errors against sampling and regression are in standard errors.")
    print("The paper's regressions run with the means rescaled, so that the classes overlap.")
    print("The finite sample's error is relative.")


def _print_sweep(model: "GaussianModel", points: "Sequence[Point]") -> None:
    own = [point for point in points if point.classifier == "shortcut"]
    stages = list({point.beta: point for point in own}.values())
    heads = [f"beta {point.beta:.4g}" for point in stages]
    print_table(
        f"The short-cut classifier (a = {model.a:.4g}, eta = {model.eta:.4g})",
        ["", *heads],
        [
            ["b = beta sigma_e", *(_number(point.b) for point in stages)],
            ["0-1 risk %", *(percent(point.zero_one_risk, 2) for point in stages)],
            ["logistic risk", *(f"{point.logistic_risk:.4f}" for point in stages)],
        ],
    )
    for metric in ("fpr95", "auroc"):
        rows: dict[tuple[str, str], list[str]] = {}
        for point in own:
            mark = "~" if metric in point.sampled else ""
            rows.setdefault((point.score, point.ood_set), []).append(mark + percent(getattr(point, metric)))
        print_table(f"{metric.upper()} (%)", ["score", "OOD", *heads], [[*k, *v] for k, v in rows.items()], labels=2)
    print("Energy ranks inputs as msp does. Values are exact, but for Monte Carlo estimates (~).")


def _print_sweep_r(model: "CorrelatedModel", rows: list[dict[str, Any]], target: float) -> None:
    rates = {"fpr95": "FPR95", "auroc": "AUROC", "follow_rate": "follow rate", "accuracy": "accuracy"}
    rates |= {"worst_group_accuracy": "worst group"}
    bayes = rates | {"gap_fpr95": "FPR95 of the top-two gap", "gap_auroc": "its AUROC"}
    bayes |= {"effective_share": "sample left by reweighting"}
    heads = ["", *(f"r {row['r']:.10g}" for row in rows)]

    def lines(labels: dict[str, str], prefix: str = "") -> list[list[str]]:
        known = [key for key in labels if prefix + key in rows[0]]
        return [[labels[key], *(percent(row[prefix + key]) for row in rows)] for key in known]

    body = lines(bayes)
    if model.classes == 2:
        needed = (percent(row["accuracy_needed"], 4) for row in rows)
        body.append([f"accuracy needed for FPR95 {100 * target:g}", *needed])
    print_table(f"The Bayes classifier under MSP (%), a = {model.a:.4g}, tau = {model.tau:.4g}", heads, body)
    costs = {
        "fpr95" if model.classes == 2 else "gap_fpr95": "of the test set: spurious OOD accepted (FPR95)",
        "worst_group_rejected": "    worst group rejected",
        "skewed_fpr95": "of inputs as correlated as training: accepted",
        "skewed_worst_group_rejected": "    worst group rejected",
        "per_group_fpr95": "of every group: accepted",
    }
    score = "MSP" if model.classes == 2 else "the top-two gap"
    print_table(f"A threshold on {score} that keeps 95% (%)", heads, lines(costs))
    for prefix, title in ("finite_", "A finite sample (%)"), ("finite_reweighted_", "The same, reweighted (%)"):
        if body := lines(rates, prefix):
            print_table(title, heads, body)
    if model.classes == 2:
        print("The accuracy needed is that of the same network trained without correlation.")
    else:
        print("MSP's FPR95 and AUROC are Monte Carlo estimates. The rest is exact.")
