"""Typed and documented keywords for a function, from a group of options."""

import inspect
import textwrap
from collections.abc import Callable, Iterable
from typing import Any, Concatenate, ParamSpec, TypeVar, get_args

from streamgd.configure import option_help
from streamgd.options.settings import OPTIONS

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F")
_RENAMED = {"fit_intercept": "intercept", "random_state": "seed"}


def keywords_of(group: Callable[P, Any]) -> Callable[[Callable[..., R]], Callable[Concatenate[Any, P], R]]:
    """For a function of one argument and then the group's. Editors, type checkers and `help` see each keyword."""

    def decorate(function: Callable[..., R]) -> Callable[Concatenate[Any, P], R]:
        return _described(function, group)

    return decorate


def method_keywords_of(group: Callable[P, Any]) -> Callable[[Callable[..., R]], Callable[Concatenate[Any, Any, P], R]]:
    """The same for a method."""

    def decorate(function: Callable[..., R]) -> Callable[Concatenate[Any, Any, P], R]:
        return _described(function, group)

    return decorate


def _described(function: Callable[..., R], group: Callable[..., Any]) -> Callable[..., R]:
    signature = inspect.signature(function)
    own = {name: p for name, p in signature.parameters.items() if p.kind is not p.VAR_KEYWORD}
    options = [
        parameter.replace(default=OPTIONS[name].default, annotation=get_args(parameter.annotation)[1])
        for name, parameter in inspect.signature(group).parameters.items()
        if name in OPTIONS and name not in own
    ]
    vars(function)["__signature__"] = signature.replace(parameters=[*own.values(), *options])
    function.__doc__ = _with_options(function.__doc__, [parameter.name for parameter in options])
    return function


def documented(estimator: type[F]) -> type[F]:
    """For a class whose parameters are spelt out, as River and scikit-learn want them."""
    estimator.__doc__ = _with_options(estimator.__doc__, inspect.signature(estimator).parameters)
    return estimator


def _with_options(text: str | None, names: Iterable[str]) -> str:
    """A docstring with these options in the place of the line `{options}`."""
    options = {name: own for name in names if (own := _RENAMED.get(name, name)) in OPTIONS}
    abouts = {name: option_help(own, OPTIONS[own]) for name, own in options.items()}
    lines = [f"{name}\n{textwrap.indent(about[0].upper() + about[1:], '    ')}." for name, about in abouts.items()]
    return inspect.cleandoc(text or "").replace("{options}", "\n".join(lines))
