"""Experiments on real networks. The names below load on first use, so importing the package costs nothing."""

from theory.support.lazy import lazy_names

__all__, __getattr__ = lazy_names(
    {
        "empirical.settings": ["Settings"],
        "empirical.runs.single": ["run", "evaluate", "add_detectors"],
        "empirical.runs.sweep": ["grid", "sweep"],
        "empirical.runs.detection": ["detect"],
        "empirical.auditing.steps": ["audit"],
        "empirical.ranking.leaderboard": ["leaderboard"],
        "empirical.guarding.guard": ["Guard"],
        "empirical.guarding.export": ["export"],
        "empirical.store.run": ["open_runs"],
        "theory.support.errors": ["InputError"],
    }
)
