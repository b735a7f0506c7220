"""Which standard errors a job is to find, by its options and its loss.

Every job asks this, so it imports little. `inference.py` reads the errors from the fitted model.
"""

from typing import Protocol

from streamgd import configure
from streamgd.features.encoder import Encoder
from streamgd.objective.links import LOG
from streamgd.objective.loss import Loss
from streamgd.options.settings import Settings


class _Fitting(Protocol):
    """A model that is being fitted, such as the state of a job."""

    settings: Settings
    encoder: Encoder
    """It knows the weight, which a file's format may supply without an option."""

    @property
    def loss(self) -> Loss: ...


def errors_kind(fit: _Fitting) -> str | None:
    """Return "classical", "robust" or "clustered", or None if the job is to find no errors.

    Classical errors are the default only where their assumptions are not known to fail often.
    """
    settings, loss = fit.settings, fit.loss
    if settings.asks_for_errors:
        if settings.cluster_by:
            return "clustered"
        return "robust" if settings.errors == "robust" else "classical"
    if settings.errors == "none" or configure.chooses_steps(settings):
        return None
    poisson = loss.link is LOG and not (loss.dispersed or loss.estimable)  # nothing lets its variance grow
    weighted = fit.encoder.weight and settings.weight_kind != "counts"
    return "robust" if weighted or poisson or loss.robust else "classical"


def counts_rows(settings: Settings) -> bool:
    """Return whether standard errors take a weight for so many identical rows. Only the user can know that it is."""
    return settings.weight_kind == "counts" if settings.weight_kind else settings.errors == "classical"


def needs_pass(fit: _Fitting) -> bool:
    """Return whether the errors need the rows again, whichever solver has fitted them."""
    settings, loss = fit.settings, fit.loss
    kind = errors_kind(fit)
    if kind is None or settings.l1 or settings.l2 or not (loss.likelihood or loss.robust):
        return False
    return kind != "classical" or loss.robust or bool(settings.absorb)
