"""The run folder: its files, their schema, and a typed view of a finished run. Nothing here imports torch."""
