"""No network at all: the data set holds the features or logits that one gave."""

from dataclasses import replace
from typing import Any

from empirical.models.loader import Loader
from empirical.settings import Settings, option
from empirical.tasks.embeddings import holds_embeddings
from theory.support.errors import InputError

STORED = "stored"  # the `arch` of such a run
NO_NETWORK = "A run on stored embeddings has no network, so it cannot take images."


class FromEmbeddings(Loader):
    def claims(self) -> bool:
        return self.arch == STORED

    def network(self, n_classes: int, device: Any) -> Any:
        raise InputError(NO_NETWORK)


def with_stored_network(asked: Settings, audit: bool) -> Settings:
    """For a data set of embeddings, the settings that say so. Training is then that of a probe."""
    if not holds_embeddings(asked):
        return asked
    unset = {"arch": (Settings.arch, STORED), "weights": (None, "none"), "taps": (None,), "head": (None,)}
    if given := [name for name, values in unset.items() if getattr(asked, name) not in values]:
        raise InputError(
            f"{asked.dataset} holds a network's outputs, so {option(given[0])} does not apply. Leave it out."
        )
    return replace(asked, arch=STORED, weights="none", probe=not audit)
