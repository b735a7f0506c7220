"""Which standard errors a job is to find. Every job asks this, so it imports little."""

from typing import Any, Protocol

import numpy as np

from streamgd import configure
from streamgd.features.encoder import Encoder
from streamgd.model.fitted import Fitted
from streamgd.objective.links import LOG
from streamgd.objective.loss import Loss
from streamgd.options.settings import Settings
from streamgd.solvers.weights import Weights


class _Fitting(Protocol):
    settings: Settings
    encoder: Encoder
    """It knows the weight, which a file's format may supply without an option."""

    @property
    def loss(self) -> Loss: ...


def errors_kind(fit: _Fitting) -> str | None:
    """Classical errors are the default only where their assumptions are not known to fail often."""
    settings, loss = fit.settings, fit.loss
    if settings.asks_for_errors:
        return "clustered" if settings.cluster_by else "robust" if settings.errors == "robust" else "classical"
    if settings.errors or configure.chooses_steps(settings):
        return None
    counts = loss.link is LOG and not loss.dispersed
    weighted = fit.encoder.weight and settings.weight_kind != "counts"
    return "robust" if weighted or counts or loss.robust else "classical"


def counts_rows(settings: Settings) -> bool:
    """Whether standard errors take a weight for so many identical rows. Only the user can know that it is."""
    return settings.weight_kind == "counts" if settings.weight_kind else settings.errors == "classical"


def needs_pass(fit: _Fitting) -> bool:
    """Whether the errors need the rows again, whichever solver has fitted them."""
    settings, loss = fit.settings, fit.loss
    kind = errors_kind(fit)
    if kind is None or settings.l1 or settings.l2 or not (loss.likelihood or loss.robust):
        return False
    return kind != "classical" or loss.robust or bool(settings.absorb)


def current_record(fit: Fitted) -> dict[str, Any] | None:
    """What training has recorded of the errors, unless the model has learned since."""
    record = fit.results.errors
    return record if record and record["rows_seen"] == fit.results.rows_seen else None


def reported_weights(fit: Fitted) -> Weights:
    """The same model, with each reference level at 0."""
    layout, record = fit.encoder.layout(), current_record(fit) or {}
    references = np.append(record.get("references", layout.references), layout.references)
    return fit.outcome.weights.measured_against(references, layout) if fit.settings.intercept else fit.outcome.weights
