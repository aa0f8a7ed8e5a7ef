"""Ming, Yin and Li's Gaussian model and a correlated one, solved exactly, and the sample metrics. Never imports torch.

The names below load on first use. `solve`, `verify`, `forecast` and `bootstrap` are in the modules of those names.
"""

from .support.lazy import lazy_names

__all__, __getattr__ = lazy_names(
    {
        "theory.model": ["GaussianModel", "default_model", "load_model"],
        "theory.sampling": ["sample"],
        "theory.shortcut": ["find_shortcut", "confident_environment"],
        "theory.sweep": ["sweep_beta", "shortcut_curve"],
        "theory.correlated": ["CorrelatedModel", "sample_correlated", "bayes_logits"],
        "theory.correlated_rates": ["exact_rates", "threshold_costs"],
        "theory.correlated_sweep": ["sweep_r"],
        "theory.finite": ["Regression", "finite_rates"],
        "theory.practice": ["best_fpr95", "reweighted_rates", "accuracy_needed"],
        "theory.metrics": ["ood_metrics"],
        "theory.conformal": ["calibrate", "Calibration"],
        "theory.support.errors": ["InputError"],
    }
)
