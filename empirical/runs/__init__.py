"""Run folders, and the sweeps and launchers that fill them. Importing this package loads no torch."""
