"""From settings to a task, and to what it needs on disk."""

from dataclasses import replace
from pathlib import Path

from empirical.data.downloads import STANDARD_OOD, Download
from empirical.names import TASKS
from empirical.settings import DECLARED, Settings, option
from empirical.specs import Spec
from empirical.tasks.assembly import assemble
from empirical.tasks.base import Task
from empirical.tasks.embeddings import Embeddings, holds_embeddings
from empirical.tasks.folders import DataFolder
from empirical.tasks.manifest import Manifest
from empirical.tasks.ood import Request, requests, why_missing
from empirical.tasks.sampled import sampled
from empirical.tasks.task import TaskData
from theory.support.errors import InputError, choose

OTHER_SETS = " To use other OOD sets, name them with --spurious-ood and --nonspurious-ood."


def load_task(settings: Settings, *, audit: bool = False) -> TaskData:
    """Describe every set of a run, and refuse all that can be found wrong without decoding.

    `audit` says that the network was trained elsewhere, so that its classes and preprocessing must be given.
    """
    task = find_task(settings)
    if audit:
        task.check_told()
    return load_sets(task, requests(task), as_listed=audit)


def load_sets(task: Task, asked: list[Request], as_listed: bool) -> TaskData:
    if lines := missing_files(task, asked):
        raise InputError(" ".join(lines) + ("" if lines == missing_files(task, []) else OTHER_SETS))
    splits = task.load(as_listed)
    if task.settings.sample and not task.lists_examples:
        splits = sampled(splits, task.settings.sample)
    return assemble(task, splits, asked, as_listed)


def find_task(settings: Settings) -> Task:
    """The task that `--dataset` names. Its settings name it in a way that holds from any folder."""
    file, spec = Path(settings.dataset).expanduser(), Spec.parse(settings.dataset)
    task: Task
    if spec.name not in TASKS and file.is_file():
        task, dataset = Embeddings() if holds_embeddings(settings) else Manifest(), str(file.absolute())
    elif spec.name not in TASKS and settings.dataset and file.is_dir():
        task, dataset = DataFolder(), str(file.resolve())
    elif spec.name in TASKS or not spec.built_in:
        task, dataset = spec.construct(spec.find_class(TASKS, Task)), spec.absolute()
    else:
        others = "or give a folder, a table or file.py:Class"
        raise InputError(f"Unknown dataset {settings.dataset!r}. Choose from: {', '.join(TASKS)}, {others}.")
    for name, declared in DECLARED.items():
        if declared.per_task and name not in task.options and getattr(settings, name) != getattr(Settings, name):
            raise InputError(f"{option(name)} does not apply to {settings.dataset}. Leave it out.")
    least, most = task.r_range
    if settings.r is not None and not least <= settings.r <= most:
        raise InputError(f"r must lie between {least} and {most} for {settings.dataset}, not {settings.r:g}.")
    task.settings = replace(settings, dataset=dataset)
    return task


def missing_data(settings: Settings) -> list[str]:
    """One line for each thing that a run needs and that is not on disk, with how to get it."""
    try:
        task = find_task(settings)
        if not task.downloads([]):  # its files are its own, and loading names those that are missing
            task.load(as_listed=True)
        return missing_files(task, requests(task))
    except InputError as error:
        return [str(error)]


def missing_files(task: Task, asked: list[Request]) -> list[str]:
    needed, data_dir = task.downloads([request.spec for request in asked]), task.settings.data_dir
    lines = [download.advice(data_dir) for download in needed if not download.find(data_dir)]
    return lines + [line for request in asked if (line := why_missing(request, task))]


def downloads_of(dataset: str, data_dir: str, variant: str | None = None) -> list[Download]:
    """A standard OOD set, or all that a task needs with its default OOD sets; the task's own data comes first."""
    if choose("dataset", dataset, [*TASKS, *STANDARD_OOD]) in TASKS:
        task = find_task(Settings(dataset=dataset, data_dir=data_dir, variant=variant))
        return task.downloads(list(task.own_ood())) + [STANDARD_OOD[name] for name in task.standard_ood]
    if variant is not None:
        raise InputError(f"--variant does not apply to {dataset}. Leave it out.")
    return [STANDARD_OOD[dataset]]
