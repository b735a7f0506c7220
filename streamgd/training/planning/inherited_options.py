"""Merges the options of a warm start with those of the model that it carries on.

Most options are inherited unless they are given anew. Those that shape what the model has learned must stay as they
were, and lists of columns may only grow.
"""

from typing import Any

from streamgd import configure
from streamgd.core.errors import UsageError
from streamgd.core.schema import name_key
from streamgd.objective.losses import PARAMETERS
from streamgd.options.settings import Settings, flag
from streamgd.training.planning.named_columns import unique
from streamgd.training.state import State

TERM_OPTIONS = ("curves", "interact", "increasing", "decreasing")
ERROR_OPTIONS = ("errors", "cluster_by", "absorb", "reference")
_FIXED = (
    *TERM_OPTIONS,
    "weight",
    "offset",
    "exposure",
    "drop_missing",
    "loss",
    "positive",
    *PARAMETERS,
    "intercept",
    "standardize",
)
"""A warm start may repeat these options, but not change them."""
_ADDED_TO = ("ignore", "categorical", "keep_case", "text", "missing")
"""What a warm start gives for these lists is added to what the model has."""
_INHERITED = (*_FIXED, "features", "l1", "l2", "latest_year", "grow", "weight_kind", *ERROR_OPTIONS)


def inherit_options(settings: Settings, earlier: State) -> Settings:
    """Return the earlier model's options, with those that are given in their place. A conflict raises UsageError."""
    old, target = earlier.settings, earlier.encoder.target.column.name
    stored = {name: getattr(old, name) for name in _INHERITED}
    given = settings.given() | {"target": settings.target}
    if conflicts := _changed_options(given, stored, earlier) + _changed_columns(given, earlier):
        raise UsageError(
            f"{flag(conflicts[0])} differs from that of {settings.warm_start}. "
            "Leave it out, or train without --warm-start."
        )
    added = {name: unique(getattr(old, name) + getattr(settings, name)) for name in _ADDED_TO}
    added["ignore"] = [name for name in added["ignore"] if name not in settings.features]
    merged = Settings.of(target, **stored | configure.warm_start_options(old, settings) | added)
    configure.check(merged)
    return merged


def check_nothing_to_refit(settings: Settings, earlier: State) -> None:
    """For a warm start without new files, raise UsageError if it gives an option that would take a new fit."""
    merged = inherit_options(settings, earlier)
    for name in ("l1", "l2", "weight_kind", *ERROR_OPTIONS):
        own = getattr(earlier.settings, name)
        was_chosen = own and name in merged.tuned  # `auto` again, for a penalty that the model has
        if getattr(merged, name) != own and not was_chosen:
            raise UsageError(
                f"{settings.warm_start} has learned all these files. "
                f"For another {flag(name)}, train without --warm-start."
            )


def _changed_options(given: dict[str, Any], stored: dict[str, Any], earlier: State) -> list[str]:
    """Return the options that must stay as they were, and are given with another value."""
    own = stored | {"target": earlier.encoder.target.column.name, "loss": earlier.loss.name}
    if earlier.loss.option and not earlier.loss.estimated:
        own[earlier.loss.option] = earlier.loss.parameter
    fixed = given.keys() & {*_FIXED, "absorb", "target"}
    return [name for name in own if name in fixed and _normalise(given[name]) != _normalise(own[name])]


def _changed_columns(given: dict[str, Any], earlier: State) -> list[str]:
    """Return the lists of columns that would drop a column of the model or change its kind, and not just add some."""
    old, encoder = earlier.settings, earlier.encoder
    kinds = {name_key(column.name): column.kind for column in encoder.columns}
    features, ignore, text, categorical = (
        set(map(name_key, given.get(option, ()))) for option in ("features", "ignore", "text", "categorical")
    )
    # These columns are features without being listed in --features.
    crossed = [column.name for term in encoder.terms if len(term.columns) > 1 for column in term.columns]
    implied = set(map(name_key, (*crossed, *old.curves, *old.text, *old.absorb, *encoder.references)))
    implied |= set(map(name_key, encoder.monotone))
    free_text = {name_key(term.name) for term in encoder.sparse}
    conflicts = {
        "features": bool(features and kinds.keys() - features - implied),
        "ignore": any(name in kinds for name in ignore),
        "text": any(name in kinds and name not in free_text for name in text),
        "categorical": any(name in kinds and kinds[name] != "text" for name in categorical),
    }
    return [option for option, conflict in conflicts.items() if conflict]


def _normalise(value: Any) -> Any:
    """Return an option's value in a form in which neither letter case nor the order of a list matters."""
    return set(map(_normalise, value)) if isinstance(value, tuple | list) else str(value).casefold()
