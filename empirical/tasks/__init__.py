"""Tasks: labelled images with environments, and the OOD sets to hold them against. Nothing here imports torch."""

from empirical.tasks.decoding import decode_batches
from empirical.tasks.loading import load_task, missing_data
from empirical.tasks.reading import list_images

__all__ = ["decode_batches", "list_images", "load_task", "missing_data"]
