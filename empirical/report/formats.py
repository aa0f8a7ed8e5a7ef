"""Tables as CSV, Markdown and LaTeX, and plots as PNG and PDF. In each, a user's text stays text."""

import csv
import html
import io
import re
from collections.abc import Iterable
from pathlib import Path

import jinja2
import pandas as pd
from matplotlib.layout_engine import ConstrainedLayoutEngine

from empirical.report.content import Number, Plot, ReportTable
from theory.support.files import atomic
from theory.support.style import figure

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*-`"}  # these could join what precedes them
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$", "†": r"\dag{}", "β": r"$\beta$", "×": r"$\times$"}
)


def template(name: str) -> jinja2.Template:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.tests["numeric"] = lambda cell: isinstance(cell, Number)
    return templates.get_template(name)


def write_table(table: ReportTable, stem: Path) -> list[Path]:
    forms = {".csv": as_csv, ".md": as_markdown, ".tex": as_latex}
    return [write_text(stem.with_suffix(suffix), form(table)) for suffix, form in forms.items()]


def write_plot(plot: Plot, stem: Path) -> list[Path]:
    png, pdf = stem.with_suffix(".png"), stem.with_suffix(".pdf")
    with figure(png, *plot.size) as drawing, atomic(pdf) as partial:
        plot.draw(drawing)
        ConstrainedLayoutEngine(w_pad=0.08, h_pad=0.06).execute(drawing)
        drawing.set_layout_engine(None)  # or each format would be laid out again
        drawing.savefig(partial, metadata={"CreationDate": None})
    return [png, pdf]


def write_text(path: Path, text: str) -> Path:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")
    return path


def frame_as_csv(frame: pd.DataFrame) -> str:
    inert = frame.map(lambda cell: _inert(cell) if isinstance(cell, str) else cell)
    return inert.dropna(axis="columns", how="all").to_csv(index=False, lineterminator="\r\n")


def as_csv(table: ReportTable) -> str:
    """A column for each part of a number. Text that a spreadsheet would run gets a leading apostrophe."""
    rows = [[cell.parts if isinstance(cell, Number) else {"": _inert(cell)} for cell in row] for row in table.rows]
    columns = dict.fromkeys((i, part) for i in range(len(table.columns)) for row in rows for part in row[i])
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(_inert(_one_line(f"{table.columns[i]} {part}")) for i, part in columns)
    writer.writerows([row[i].get(part) for i, part in columns] for row in rows)
    return text.getvalue()


def as_markdown(table: ReportTable) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    def escaped(cell: object) -> str:
        text = re.sub(r"[\\`*_\[\]|$~#]", r"\\\g<0>", html.escape(_one_line(cell), quote=False))
        return f"**{text}**" if isinstance(cell, Number) and cell.bold else text

    rule = ["---"] * table.labels + ["---:"] * (len(table.columns) - table.labels)
    lines = [line(map(escaped, table.columns)), line(rule), *(line(map(escaped, row)) for row in table.rows)]
    return "\n\n".join(filter(None, [escaped(table.title), "\n".join(lines), escaped(table.note)])) + "\n"


def as_latex(table: ReportTable) -> str:
    def escaped(cell: object) -> str:
        text = _one_line(cell).translate(_LATEX)
        return rf"\textbf{{{text}}}" if isinstance(cell, Number) and cell.bold else text

    header, *rows = (" & ".join(map(escaped, row)) + r" \\" for row in [table.columns, *table.rows])
    ruled = [f"\\midrule\n{row}" if index in (0, *table.breaks) else row for index, row in enumerate(rows)]
    alignment = "l" * table.labels + "r" * (len(table.columns) - table.labels)
    lines = [r"% Needs \usepackage{booktabs}", r"\begin{table}", r"\centering"]
    lines += [rf"\caption{{{escaped(f'{table.title}. {table.note}')}}}", rf"\begin{{tabular}}{{{alignment}}}"]
    lines += [r"\toprule", header, *ruled, r"\bottomrule", r"\end{tabular}", r"\end{table}"]
    return "\n".join(lines) + "\n"


def _inert(text: str) -> str:
    """
    >>> _inert("=1+1"), _inert("a=b")
    ("'=1+1", 'a=b')
    """
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _one_line(cell: object) -> str:
    return " ".join(str(cell).split())
