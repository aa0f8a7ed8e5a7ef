"""The link between one study's networks and the theory, in words and tables."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from empirical.analysis.link import beta_of_agreement, link
from empirical.analysis.link_shifts import Quantity
from empirical.analysis.link_study import Linked, LinkedNetwork, LinkedStudy
from empirical.analysis.spread import Spread
from empirical.analysis.studies import Study, compare, grouped
from empirical.report.content import MISSING, Number, Plot, ReportTable, Section, count, percent_spread, plain
from empirical.report.formats import write_plot, write_table
from empirical.report.link_plot import link_plot
from empirical.store.run import Run
from theory.support.errors import InputError, listing


def write_links(runs: Sequence[Run], out: Path) -> tuple[list[LinkedStudy], list[Path]]:
    """Link every study, and write its tables and figure in `out`. Returns the studies and the figures' paths."""
    studies, figures = [link_study(study) for study in compare(runs)], []
    if not any(study.networks for study in studies):
        reasons = (f"{each.row.run.path}: {each.reason}" for study in studies for each in study.outcomes)
        raise InputError(f"No run can be linked. {listing(reasons, 3)}")
    for number, study in enumerate(studies, start=1):
        prefix = f"{number}-" if len(studies) > 1 else ""
        for item in link_items(study):
            if isinstance(item, ReportTable):
                write_table(item, out / f"{prefix}{item.name}")
            elif isinstance(item, Plot):
                figures.append(write_plot(item, out / f"{prefix}{item.name}")[0])
    return studies, figures


def link_section(study: Study) -> Section:
    return Section("Link to the theory", link_items(link_study(study)))


def link_study(study: Study) -> LinkedStudy:
    """Link each run. One that cannot be linked does not stop the others."""
    outcomes = []
    for row in study.networks.itertuples():
        try:
            outcomes.append(Linked(row, link(row.run)))
        except InputError as error:
            outcomes.append(Linked(row, None, str(error)))
    return LinkedStudy(study, outcomes)


def link_items(linked: LinkedStudy, paths: bool = False) -> list[str | ReportTable | Plot]:
    """`paths` names every run that has a problem by its folder, which a page that is passed on should not."""
    items: list[str | ReportTable | Plot] = []
    if linked.networks:
        items += [_forecast_words(linked), *_explained(linked)]
    if linked.measured or linked.mechanisms or linked.model:
        items.append(link_plot(linked))
    if linked.networks:
        items.append(_forecasts(linked))
    if any(network.link.a_eff for network in linked.networks):
        items.append(_estimates(linked))
    return [*items, *_problems(linked, paths)]


def _forecast_words(linked: LinkedStudy) -> str:
    told = [network.link.forecast for network in linked.networks]
    words = (
        f"From ID test images alone, MSP is forecast to accept {_range([each.fpr95 for each in told])} of spurious OOD"
    )
    if len(told) == 1:
        words += f" (95% interval: {_range(told[0].fpr95_ci)})"
    if not linked.measured:
        return f"{words}. There is no spurious set to check that on."
    words += f". On {linked.ood_set} it accepts {_range([fpr95 for _, fpr95 in linked.measured])}. "
    words += f"The forecast is off by {100 * linked.errors['forecast']:.1f} points"
    if len(linked.measured) == 1:
        return f"{words}, which is {'within' if linked.covered else 'outside'} its interval."
    words += " on average"
    if "constant" in linked.errors:
        words += f", where the best constant is off by {100 * linked.errors['constant']:.1f}"
    return f"{words}. {linked.covered} of {len(linked.measured)} intervals hold the measured value."


def _explained(linked: LinkedStudy) -> list[str]:
    found = [
        "What this explains: a logit score accepts spurious OOD as far as the classes overlap and the environment "
        "shifts the logits, and the mistakes on ID images show both. What it does not: unseen objects that resemble a "
        "class, which are accepted more often; non-spurious OOD; and detectors that read features."
    ]
    if linked.mechanisms:
        found.append(
            "Theorem 1's mechanism is that an environment adds the same amount to the logit whatever the image "
            f"shows. {_mechanism_words(linked)}"
        )
    else:
        found.append(
            "Theorem 1's mechanism is untested: that needs two classes, and spurious OOD in environments of both."
        )
    return found


def _mechanism_words(linked: LinkedStudy) -> str:
    shifts = [mechanism for _, mechanism in linked.mechanisms]
    if len(shifts) == 1:
        (only,) = shifts
        low, high = only.difference.ci
        same = {1: "It is larger on OOD", 0: "The two cannot be told apart", -1: "It is smaller on OOD"}
        side = (low > 0) - (high < 0)
        return f"Here it adds {only.id_shift} on ID images and {only.ood_shift} on spurious OOD. {same[side]}."
    inside, outside = np.array([(shift.id_shift.value, shift.ood_shift.value) for shift in shifts]).T
    words = f"Over {len(shifts)} networks it adds {inside.min():z.2f} to {inside.max():z.2f} on ID images and "
    words += f"{outside.min():z.2f} to {outside.max():z.2f} on spurious OOD"
    if (correlation := linked.agreement["correlation"]) is not None:
        words += f", with correlation {correlation:.3f}"
    larger, smaller = (
        sum(each.difference.ci[0] > 0 for each in shifts),
        sum(each.difference.ci[1] < 0 for each in shifts),
    )
    words += f". It is clearly larger on OOD in {count(larger, 'network')} and smaller in {smaller}"
    return words + (", so the amounts are not the same." if larger + smaller > len(shifts) / 2 else ".")


def _problems(linked: LinkedStudy, paths: bool) -> list[str]:
    names: dict[str, list[str]] = defaultdict(list)
    for each in linked.outcomes:
        for text in each.link.warnings if each.link else [f"Not linked. {each.reason}"]:
            label = f"{each.row.condition.replace(',', '')} seed {each.row.seed}"
            names[text].append(str(each.row.run.path) if paths else label)
    if paths:
        return [f"{name}: {text}" for text, runs in names.items() for name in runs]
    return [
        text if len(runs) == len(linked.outcomes) else f"{text} ({listing(runs, 3)})" for text, runs in names.items()
    ]


def _rows(linked: LinkedStudy, numbers: Callable[[list[LinkedNetwork]], list[Number]]) -> list[list[str | Number]]:
    cells = grouped(linked.networks, lambda network: network.row.condition).values()
    return [[same[0].row.objective, plain(same[0].row.run.data.r), plain(len(same)), *numbers(same)] for same in cells]


def _estimates(linked: LinkedStudy) -> ReportTable:
    def numbers(networks: list[LinkedNetwork]) -> list[Number]:
        links = [network.link for network in networks]
        return [
            plain(beta_of_agreement(networks[0].rho), ".2f"),
            _over_seeds(link.a_eff for link in links),
            _over_seeds(link.beta_eff for link in links),
            _over_seeds(link.reliance for link in links),
            _over_seeds(link.mechanism.id_shift for link in links if link.mechanism),
            _over_seeds(link.mechanism.ood_shift for link in links if link.mechanism),
        ]

    columns = ["β of r", "margin A/S", "effective β", "reliance B/A", "shift on ID", "shift on OOD"]
    method = "swaps of the environment" if linked.networks[0].link.swaps else "group means"
    note = (
        f"From {method}. Mean ± standard deviation over seeds, or one seed's 95% interval. β of r is a convention. "
        "Effective β is 0 by construction when training has no correlation, so only B/A is evidence of reliance."
    )
    title = "How far the class and the environment move the logit"
    return ReportTable("link-estimates", title, ["objective", "r", "seeds", *columns], _rows(linked, numbers), note)


def _forecasts(linked: LinkedStudy) -> ReportTable:
    def numbers(networks: list[LinkedNetwork]) -> list[Number]:
        told = [network.link.forecast for network in networks]
        return [
            _percent_over_seeds([(each.fpr95, each.fpr95_ci) for each in told]),
            _percent_over_seeds([(network.fpr95, None) for network in networks]),
            _percent_over_seeds([(each.follow_rate, each.follow_rate_ci) for each in told]),
            _percent_over_seeds([(network.row.run.follow_rate, None) for network in networks]),
        ]

    columns = [
        "objective",
        "r",
        "seeds",
        "FPR95, forecast",
        "FPR95, measured",
        "follow rate, forecast",
        "follow rate, measured",
    ]
    note = "Mean ± standard deviation over seeds, or one seed's 95% interval."
    title = f"MSP on {linked.ood_set or 'spurious OOD'}, %"
    return ReportTable("link-fpr95", title, columns, _rows(linked, numbers), note)


def _percent_over_seeds(rates: Sequence[tuple[float | None, tuple[float, float] | None]]) -> Number:
    """Each rate comes with its interval, if it has one."""
    known = [(rate, ci) for rate, ci in rates if rate is not None]
    if len(known) == 1 and (ci := known[0][1]):
        rate, (low, high) = known[0][0], ci
        return Number(f"{100 * rate:.1f} [{100 * low:.0f}, {100 * high:.0f}]", {"mean": rate, "low": low, "high": high})
    return percent_spread(Spread.of(rate for rate, _ in known) if known else None)


def _over_seeds(estimates: Iterable[Quantity | None]) -> Number:
    known = [estimate for estimate in estimates if estimate]
    if len(known) == 1:
        return Number(str(known[0]), {"mean": known[0].value, "low": known[0].ci[0], "high": known[0].ci[1]})
    if not known:
        return MISSING
    spread = Spread.of(estimate.value for estimate in known)
    return Number(f"{spread.mean:z.2f} ± {spread.sd:.2f}", {"mean": spread.mean, "sd": spread.sd})


def _range(rates: Sequence[float]) -> str:
    return f"{rates[0]:.1%}" if len(rates) == 1 else f"{min(rates):.1%} to {max(rates):.1%}"
