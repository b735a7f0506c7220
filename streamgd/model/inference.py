"""Which standard errors a fitted model has, or why it has none, and the measures of its fit, such as AIC.

Errors that took a pass over the data are recorded in the model's results. Classical ones are not: they are worked out
here from the solver's curvature, when a report or an interval first asks for them.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamgd.core.codec import decode
from streamgd.core.errors import UsageError
from streamgd.core.notes import note, note_text
from streamgd.model.error_kinds import counts_rows
from streamgd.model.fitted import Fitted
from streamgd.model.intervals import Intervals
from streamgd.model.standard_errors import StandardErrors
from streamgd.model.summary import one_or_list
from streamgd.objective.links import IDENTITY
from streamgd.objective.loss import Loss
from streamgd.solvers.inference.totals import Totals
from streamgd.solvers.inference.uncertainty import Uncertainty

_MEASURES = ("deviance", "null_deviance", "aic", "dispersion", "parameters", "degrees_of_freedom")


@dataclass
class Inference:
    """What is known of a model's errors and of its fit. `infer` makes it."""

    fit: Fitted
    kind: str | None
    """Of the errors: classical, robust or clustered."""
    errors: StandardErrors | None
    reason: str | None
    """Why there are no errors, as a code of `core/notes.py`."""
    totals: Totals | None
    """The sums over all rows that the measures of the fit come from."""

    @property
    def why_no_errors(self) -> str | None:
        return note_text(note(f"no errors: {self.reason}")) if self.reason else None

    def summary(self) -> dict[str, Any]:
        """Return the kind of the errors and the measures of the fit, for `show --json`. What is not known is None."""
        about: dict[str, Any] = {"errors": self.kind if self.errors else None, "why_no_errors": self.why_no_errors}
        measures = self._measures(self.totals) if self.totals and self.fit.loss.likelihood else {}
        if self.errors:
            uncertainty = self.errors.uncertainty
            about |= {"clusters": one_or_list(uncertainty.clusters), "widening": uncertainty.widening}
            about["clipped"] = uncertainty.clipped
            measures |= {"parameters": uncertainty.parameters, "degrees_of_freedom": uncertainty.residual}
        for name in _MEASURES:
            about[name] = float(measures[name]) if math.isfinite(measures.get(name, math.nan)) else None
        return about

    def _measures(self, totals: Totals) -> dict[str, float]:
        """Return the deviances, 2 (loss - least possible loss), Pearson's dispersion, and AIC = 2 (k - log L)."""
        loss = self.fit.loss
        totals = totals.completed(loss, self.fit.outcome.statistics, bool(self.fit.encoder.offset))
        factor = 1 if loss.quadratic else 2  # the squared loss is not halved
        measures = {
            "deviance": factor * max(totals.loss - totals.least_loss, 0.0),
            "null_deviance": factor * max(totals.null_loss - totals.least_loss, 0.0),
        }
        if self.errors:
            uncertainty = self.errors.uncertainty
            dispersion = 1.0 if loss.classifies else totals.pearson / uncertainty.residual * factor / 2
            log_likelihood = _log_likelihood(loss, totals, uncertainty.observations, dispersion)
            parameters = uncertainty.parameters + loss.estimated
            measures |= {"dispersion": dispersion, "aic": 2 * (parameters - log_likelihood)}
        return measures


def infer(fit: Fitted) -> Inference:
    """Return the errors that training has recorded, or else the classical ones that the solver can give."""
    record = fit.results.current_errors() or {"kind": "classical", "reason": _reason_without_record(fit)}
    kind, reason = record["kind"], record["reason"]
    totals = Totals(*record["totals"]) if "totals" in record else None
    if "uncertainty" in record:
        uncertainty = decode(Uncertainty, record["uncertainty"])
        uncertainty.check(fit.encoder.layout(), fit.loss.outputs)
        return Inference(fit, kind, StandardErrors(fit, uncertainty), reason, totals)
    if reason:
        return Inference(fit, kind, None, reason, totals)
    return _infer_from_solver(fit, kind, totals)


def _reason_without_record(fit: Fitted) -> str | None:
    """Return why a model without a current record has no errors. One of the first release has them all the same."""
    if not fit.finished:
        return "unfinished"
    if fit.outcome.inferable:
        return None
    return "events" if fit.results.errors else "not asked"


def _infer_from_solver(fit: Fitted, kind: str | None, totals: Totals | None) -> Inference:
    """Return classical errors, from the Fisher information that the solver has kept."""
    assert fit.information
    information = fit.information()
    if isinstance(information, str):
        return Inference(fit, kind, None, information, totals)
    totals = totals or Totals(*information.totals)
    uncertainty = None
    if fit.results.errors or fit.loss.likelihood:
        uncertainty = Uncertainty.of(fit.loss, information, totals, None, counts_rows(fit.settings))
    if uncertainty is None:
        return Inference(fit, kind, None, "too few rows" if fit.loss.likelihood else "not asked", totals)
    return Inference(fit, kind, StandardErrors(fit, uncertainty), None, totals)


def intervals_for(fit: Fitted, level: float) -> Intervals:
    """Return what gives predictions an interval at this confidence level, or raise a UsageError that says why not."""
    inference = infer(fit)
    if not inference.errors:
        raise UsageError(f"Intervals need standard errors. {inference.why_no_errors}")
    if fit.loss.outputs > 1:
        raise UsageError("There are no intervals for the probabilities of more than two classes.")
    uncertainty = inference.errors.uncertainty
    if not uncertainty.complete:
        raise UsageError(
            "Intervals need an error for every coefficient, and the levels of a wide or absorbed model have none."
        )
    homoscedastic = fit.loss.quadratic and inference.kind == "classical" and not fit.encoder.weight
    return Intervals(
        loss=fit.loss,
        layout=fit.encoder.layout(),
        statistics=fit.outcome.statistics,
        uncertainty=uncertainty,
        critical_value=inference.errors.critical_value(level),
        learned=np.append(fit.outcome.weights.counts > 0, False),
        noise=uncertainty.dispersion if homoscedastic else None,
    )


def _log_likelihood(loss: Loss, totals: Totals, observations: float, dispersion: float) -> float:
    """Return the log-likelihood with all its constants, as AIC needs it, or NaN where it is not known.

    It is not for Tweedie's powers between Poisson's and the gamma distribution's, which have no closed form.
    """
    if loss.classifies:
        return -totals.loss
    if not loss.dispersed:  # counts
        return -totals.loss - totals.log_factorials
    if not (totals.loss > 0 and dispersion > 0):
        return math.nan
    weights_count_rows = observations == totals.weight
    if loss.link is IDENTITY:  # normal, with the variance loss / n, and any other weights as precisions
        log_precisions = 0.0 if weights_count_rows else totals.log_weights
        return (log_precisions - observations * (math.log(2 * math.pi * totals.loss / observations) + 1)) / 2
    if not weights_count_rows:
        return math.nan
    shape = 1 / dispersion  # of the gamma distribution
    constant = shape * math.log(shape) - math.lgamma(shape) - shape
    return totals.weight * constant - shape * totals.loss - totals.log_targets
