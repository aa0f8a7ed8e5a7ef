"""Experiments on real networks."""
