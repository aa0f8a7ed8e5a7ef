"""The `spood` command."""
