"""Which standard errors a model has, or why it has none, and the measures of its fit."""

import math
from typing import Any

import numpy as np

from streamgd.core.codec import decode
from streamgd.core.notes import note, note_text
from streamgd.model.error_kinds import counts_rows, current_record
from streamgd.model.fitted import Fitted
from streamgd.objective.links import IDENTITY
from streamgd.objective.loss import Loss
from streamgd.solvers.inference.totals import Totals
from streamgd.solvers.inference.uncertainty import Uncertainty


class Inference:
    def __init__(self, fit: Fitted) -> None:
        self.fit = fit
        self.layout = fit.encoder.layout()
        record = current_record(fit) or {"kind": "classical", "reason": self._unrecorded()}
        self.kind: str | None = record["kind"]
        self.reason: str | None = record["reason"]
        self.totals = Totals(*record["totals"]) if "totals" in record else None
        self.uncertainty: Uncertainty | None = None
        if "uncertainty" in record:
            self.uncertainty = decode(Uncertainty, record["uncertainty"])
            self.uncertainty.check(self.layout, fit.loss.outputs)
        elif not self.reason:
            self._ask_solver()
        if self.uncertainty:
            estimates, outputs = self.uncertainty.estimates, fit.loss.outputs
            self.covariance = self.uncertainty.in_units(self.layout, fit.outcome.statistics, outputs)
            """Among the design's features times the outputs."""
            self.positions = dict(
                zip(estimates.shown.tolist(), np.searchsorted(estimates.features, estimates.shown), strict=True)
            )
            """Among those features, for each coefficient whose error is shown."""
            self._shrunk = set(estimates.shrunk.tolist())
            self._errors = np.sqrt(np.maximum(np.diag(self.covariance), 0)).reshape(-1, outputs)

    def _unrecorded(self) -> str | None:
        """A model of the first release has no record, and the classical errors that it always had."""
        if not self.fit.finished:
            return "unfinished"
        return None if self.fit.outcome.inferable else "events" if self.fit.results.errors else "not asked"

    def _ask_solver(self) -> None:
        assert self.fit.information
        found = self.fit.information()
        if isinstance(found, str):
            self.reason = found
            return
        self.totals = self.totals or Totals(*found.totals)
        if self.fit.results.errors or self.fit.loss.likelihood:
            counts = counts_rows(self.fit.settings)
            self.uncertainty = Uncertainty.of(self.fit.loss, found, self.totals, None, counts)
        self.reason = None if self.uncertainty else "too few rows" if self.fit.loss.likelihood else "not asked"

    @property
    def why_none(self) -> str | None:
        return note_text(note(f"no errors: {self.reason}")) if self.reason else None

    def reach(self, level: float) -> float:
        """How many errors an interval extends to either side."""
        from scipy import special

        assert self.uncertainty
        return float(special.stdtrit(min(self.uncertainty.degrees, 1e15), (1 + level) / 2))

    def about(self, place: int, coefficients: list[float], outputs: list[int], scale: float) -> dict[str, Any]:
        """Return a feature's entries in `show --json`. They are null where it is aliased, and a posterior has no p."""
        if not (self.uncertainty and place in self.positions):
            return {}
        from scipy import special

        errors, values = self._errors[self.positions[place], outputs] / scale, np.array(coefficients)
        with np.errstate(all="ignore"):
            distances = np.where(values == 0, 0, np.abs(values) / errors)
        entries = {
            "standard_errors": errors,
            "intervals": values[:, None] + np.outer(errors, [-1, 1]) * self.reach(0.95),
            "p_values": 2 * special.stdtr(min(self.uncertainty.degrees, 1e15), -distances),
        }
        known = np.isfinite(errors)
        about: dict[str, Any] = {
            key: [v if k else None for v, k in zip(a.tolist(), known, strict=True)] for key, a in entries.items()
        }
        return about | {"p_values": [None] * len(known), "posterior": True} if place in self._shrunk else about

    def summary(self) -> dict[str, Any]:
        """Entries of `show --json`. What is not known is null."""
        found = self.uncertainty
        about: dict[str, Any] = {"errors": self.kind if found else None, "why_no_errors": self.why_none}
        if found:
            about |= {"clusters": found.clusters, "widening": found.widening}
        measures = self._measures(self.totals) if self.totals and self.fit.loss.likelihood else {}
        if found:
            measures |= {"parameters": found.parameters, "degrees_of_freedom": found.residual}
        for name in ("deviance", "null_deviance", "aic", "dispersion", "parameters", "degrees_of_freedom"):
            about[name] = float(measures[name]) if math.isfinite(measures.get(name, math.nan)) else None
        return about

    def _measures(self, totals: Totals) -> dict[str, float]:
        loss, found = self.fit.loss, self.uncertainty
        totals = totals.completed(loss, self.fit.outcome.statistics, bool(self.fit.encoder.offset))
        factor = 1 if loss.quadratic else 2  # the squared loss is not halved
        measures = {
            "deviance": factor * max(totals.loss - totals.least_loss, 0.0),
            "null_deviance": factor * max(totals.null_loss - totals.least_loss, 0.0),
        }
        if found:
            dispersion = 1.0 if loss.classifies else totals.pearson / found.residual * factor / 2
            measures["dispersion"] = dispersion
            measures["aic"] = 2 * (found.parameters - _log_likelihood(loss, totals, found.observations, dispersion))
        return measures


def _log_likelihood(loss: Loss, totals: Totals, observations: float, dispersion: float) -> float:
    """Between Poisson's and the gamma distribution, Tweedie's has no closed form."""
    if not loss.dispersed:
        return -totals.loss - (0.0 if loss.classifies else totals.log_factorials)
    counted = observations == totals.weight
    if not (totals.loss > 0 and dispersion > 0):
        return math.nan
    if loss.link is IDENTITY:
        precisions = 0.0 if counted else totals.log_weights
        return (precisions - observations * (math.log(2 * math.pi * totals.loss / observations) + 1)) / 2
    shape = 1 / dispersion if counted else math.nan
    each = shape * math.log(shape) - math.lgamma(shape) - shape
    return totals.weight * each - shape * totals.loss - totals.log_targets
