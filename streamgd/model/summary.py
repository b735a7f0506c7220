"""What a model was learned from, and how, without its weights: `Model.summary`, and the start of `show --json`.

docs/internals/model-format.md describes the keys, and `cli/summary_text.py` puts them into words.
"""

from typing import Any

from streamgd.core.notes import note_text
from streamgd.model.fitted import Fitted


def summary(fit: Fitted) -> dict[str, Any]:
    """Return the model's target, loss, solver, counts of rows, mean losses, columns and notes, as JSON values."""
    encoder, outcome, results = fit.encoder, fit.outcome, fit.results
    progressive, constant = results.progressive.means() if results.progressive else (None, None)
    return {
        "target": encoder.target.column.name,
        "loss": fit.loss.name,
        "link": fit.loss.link.name,
        "solver": outcome.solver,
        **_loss_details(fit),
        **outcome.details,
        "finished": fit.finished,
        "step": outcome.step,
        "epochs": results.epochs,
        "rows": results.rows,
        "rows_seen": results.rows_seen,
        "rows_read": results.rows_read,
        "rows_held_out": results.held_out,
        "rows_skipped": results.skipped,
        "rows_filled": results.filled,
        "ignored_keys": results.ignored,
        "training_loss": results.loss,
        "training_loss_rows": results.loss_rows,
        "holdout_loss": results.holdout_loss,
        "progressive_loss": progressive,
        "progressive_baseline": constant,
        "columns": _columns(fit),
        "curves": list(dict.fromkeys(t.columns[0].name for t in encoder.smooths if len(t.columns) == 1)),
        "increasing": [name for name, sign in encoder.monotone.items() if sign > 0],
        "decreasing": [name for name, sign in encoder.monotone.items() if sign < 0],
        "weight": encoder.weight,
        "weight_kind": results.weight_kind,
        "offset": None if encoder.has_exposure else encoder.offset,
        "exposure": encoder.offset if encoder.has_exposure else None,
        "cluster_by": one_or_list([column.name for column, _ in encoder.cluster_by]),
        "absorbed": encoder.absorbed,
        "notes": [*map(note_text, results.notes)],
    }


def one_or_list(values: list[Any]) -> Any:
    """Return None for no values, the only one as it is, or several as a list."""
    return values[0] if len(values) == 1 else values or None


def _loss_details(fit: Fitted) -> dict[str, Any]:
    """Return the keys that only some losses have: a parameter, labels, or a calibration."""
    loss, target = fit.loss, fit.encoder.target
    details: dict[str, Any] = {loss.option: loss.parameter} if loss.option else {}
    if loss.classifies:
        details["labels"] = [target.labels[n] for n in target.sorted_labels()]
    if len(target.labels) == 2:
        details["positive"] = target.labels[target.positive_position()]
    if loss.classifies and not loss.likelihood:
        details["calibration"] = list(fit.outcome.calibration)
    return details


def _columns(fit: Fitted) -> list[dict[str, Any]]:
    """Return each column or crossing once, though it may have several terms, with the number of its levels."""
    vocabulary = fit.encoder.vocabulary
    columns = {tuple(column.items()): column for term in fit.encoder.terms if (column := term.summary())}
    sizes = {name: {"levels": int(vocabulary.sizes[owner])} for name, owner in vocabulary.owners.items()}
    return [column | sizes.get(column["name"], {}) for column in columns.values()]
