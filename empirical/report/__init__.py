"""Rendering: a module for each section of the page. Nothing here imports torch."""
