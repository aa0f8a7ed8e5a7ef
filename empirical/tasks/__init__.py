"""Tasks: labelled images with environments, and the OOD sets to hold them against. Nothing here imports torch."""

from empirical.tasks.base import Task
from empirical.tasks.examples import Example
from empirical.tasks.loading import load_task, missing_data

__all__ = ["Example", "Task", "load_task", "missing_data"]
