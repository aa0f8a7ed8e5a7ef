"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import sys
from itertools import pairwise
from pathlib import Path

import pytest
import toy
import typer.main

from spood.app import app, main

ROOT = Path(__file__).parent.parent
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
TREE = typer.main.get_command(app)
OUTSIDE = re.compile(
    r"leaderboard|waterbirds|celeba|ham10000|pacs|prepare|slurm|STAND_INS|FOUR|detect |export |"
    r"\.(csv|npy|txt|toml|json|py)\b|more-runs|^audit "
)


def commands(name):
    text = PAGES[name].read_text().replace("\\\n", "")
    lines = re.findall(r"^ *(?:\$ )?(?:\.venv/bin/)?spood (.*)", text, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines if line.split()[0] in TREE.commands]


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if "```python" in page.read_text()])
def test_python_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for block in re.findall(r"```python\n(.*?)```", PAGES[name].read_text(), re.DOTALL):
        exec(block, namespace)


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_to_files_and_headings(name):
    page = PAGES[name]
    for path, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("name", PAGES)
def test_commands_use_options_that_exist(name):
    for words in commands(name):
        command = TREE
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        known = {option for parameter in command.params for option in (*parameter.opts, *parameter.secondary_opts)}
        assert {word for word in words if word.startswith("--")} <= known


def test_commands_that_need_no_outside_data_run(tmp_path, monkeypatch):
    """Those that train do so for one epoch of a tiny network, on the first of each list; `reproduce` only plans."""
    monkeypatch.chdir(tmp_path)
    small = ["--arch", f"{toy.__file__}:pooled_net", "--taps", "2,5", "--epochs", "1", "--half", "dev", "--out", "runs"]
    lines = {" ".join(words): words for name in PAGES for words in commands(name)}
    lines = {line: words for line, words in lines.items() if not OUTSIDE.search(line)}
    assert len(lines) > 10
    for line, words in sorted(lines.items(), key=lambda item: item[1][1:2] not in (["run"], ["sweep"])):
        if words[1:2] in (["run"], ["sweep"]):
            lists = ("--r", "--seed", "--objective")
            words = [word.split(",")[0] if before in lists else word for before, word in pairwise(["", *words])] + small
        words = [re.sub(r"^runs/.*", "runs", word) for word in words] + ["--dry-run"] * ("reproduce" in words)
        monkeypatch.setattr(sys, "argv", ["spood", *words])
        with pytest.raises(SystemExit) as exit_:
            main()
        assert not exit_.value.code, line
