"""An audit from end to end: discovery, a run and a page, put together."""
