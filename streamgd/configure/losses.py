"""The loss that the settings name or imply, and how the target's column is read for it.

Where the settings leave the loss open, the target decides: squared for numbers, logistic for two labels, and softmax
for more.
"""

from streamgd.core.errors import DataError
from streamgd.core.schema import LISTS, Column
from streamgd.features.target import MOST_CLASSES, Target
from streamgd.objective.links import LOGIT
from streamgd.objective.loss import Loss
from streamgd.objective.losses import LOSSES
from streamgd.options.settings import Settings


def loss_name(settings: Settings) -> str | None:
    """Return the loss that the settings name, or imply by its parameter or by an exposure, or None if it is open."""
    if settings.loss:
        return settings.loss
    for name, family in LOSSES.items():
        # Elsewhere `alpha` is a penalty, so whoever gives it alone is told so, and gets no model of counts.
        if family.option and getattr(settings, family.option) and not family.estimable:
            return name
    return "poisson" if settings.exposure else None


def target(settings: Settings, column: Column, has_labels: bool) -> Target:
    """Return how to read the target. `has_labels` says whether it looks like classes, should the loss be open."""
    if column.kind in LISTS:
        raise DataError(f"The target {column.name!r} holds lists, but must be one number or label a row.")
    name = loss_name(settings)
    if name is None and settings.absorb:  # 0 and 1 stay numbers, for a linear probability model
        name = "logistic" if column.kind == "text" or settings.positive is not None else "squared"
    if name is None and settings.positive is not None:
        return Target(column, 2, positive=settings.positive)
    if name is None and has_labels:
        return Target(column, MOST_CLASSES if column.kind == "text" else 2, guessed=column.kind == "number")
    family = LOSSES[name or "squared"]
    if family.link is LOGIT:
        return Target(column, 2, positive=settings.positive, proportions=family.smooth)
    if family.link.classifies:
        return Target(column, MOST_CLASSES, positive=settings.positive)
    if column.kind == "text":
        raise DataError(f"The {name} loss needs a number, but the target {column.name!r} is text.")
    least, needs = loss(settings, Target(column)).least_target()
    return Target(column, least=least, needs=needs)


def loss(settings: Settings, target: Target) -> Loss:
    """Return the loss, with its parameter, for the labels that the target has had so far."""
    family = LOSSES[loss_name(settings) or _default_loss(target)]
    if family.link is LOGIT:
        return family(float(target.positive_position()))
    if family.link.classifies:
        return family(outputs=max(2, len(target.labels)))
    if family.option:
        given = getattr(settings, family.option)
        return family(given or family.default, estimated=family.estimable and not given)
    return family()


def _default_loss(target: Target) -> str:
    """Return the name of the loss for this target, where the user has named none."""
    if not target.most_labels:
        return "squared"
    return "logistic" if len(target.labels) <= 2 else "softmax"


def lacks_threshold(settings: Settings) -> bool:
    """Return whether the loss has a parameter with no default and no given value, which a sample must then give."""
    name = loss_name(settings)
    if name is None:
        return False
    family = LOSSES[name]
    return family.option is not None and not family.default and not getattr(settings, family.option)
