"""From settings to a finished run folder: planning, launching, and the stages of one job."""
