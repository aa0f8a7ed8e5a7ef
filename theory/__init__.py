"""The Gaussian model of Ming, Yin and Li, solved exactly, and the sample metrics. Never imports torch.

The names below load on first use. The functions `solve`, `verify` and `bootstrap` are in the modules of those names.
"""

from .support.lazy import lazy_names

__all__, __getattr__ = lazy_names(
    {
        "theory.model": ["GaussianModel", "default_model", "load_model"],
        "theory.sampling": ["sample"],
        "theory.shortcut": ["find_shortcut", "confident_environment"],
        "theory.sweep": ["sweep_beta", "shortcut_curve"],
        "theory.metrics": ["ood_metrics"],
        "theory.support.errors": ["InputError"],
    }
)
