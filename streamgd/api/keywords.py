"""Gives functions that take `**options` a signature and a docstring that list each option.

The options are declared once, in `options/settings.py`. Editors, type checkers and `help` then see each keyword.
"""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, Concatenate, ParamSpec, TypeVar, get_args

from streamgd.configure import option_help
from streamgd.options.settings import OPTIONS

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F")
_RENAMED = {"fit_intercept": "intercept", "random_state": "seed"}
"""The options that the estimators call by scikit-learn's names."""


def keywords_of(group: Callable[P, Any]) -> Callable[[Callable[..., R]], Callable[Concatenate[Any, P], R]]:
    """Return a decorator for a function that takes one argument, and then those of a group of settings."""

    def decorate(function: Callable[..., R]) -> Callable[Concatenate[Any, P], R]:
        return _with_keywords(function, group)

    return decorate


def method_keywords_of(group: Callable[P, Any]) -> Callable[[Callable[..., R]], Callable[Concatenate[Any, Any, P], R]]:
    """Return a decorator for a method that takes one argument, and then those of a group of settings."""

    def decorate(function: Callable[..., R]) -> Callable[Concatenate[Any, Any, P], R]:
        return _with_keywords(function, group)

    return decorate


def _with_keywords(function: Callable[..., R], group: Callable[..., Any]) -> Callable[..., R]:
    """Put the group's options into the function's signature and docstring, and return the function."""
    signature = inspect.signature(function)
    own = {name: p for name, p in signature.parameters.items() if p.kind is not p.VAR_KEYWORD}
    options = [
        parameter.replace(default=OPTIONS[name].default, annotation=get_args(parameter.annotation)[1])
        for name, parameter in inspect.signature(group).parameters.items()
        if name in OPTIONS and name not in own
    ]
    vars(function)["__signature__"] = signature.replace(parameters=[*own.values(), *options])
    function.__doc__ = _fill_in_options(function.__doc__, [parameter.name for parameter in options])
    return function


def documented(estimator: type[F]) -> type[F]:
    """Put into the docstring of an estimator the help for each of its parameters that is an option."""
    estimator.__doc__ = _fill_in_options(estimator.__doc__, inspect.signature(estimator).parameters)
    return estimator


def keyword_help(keyword: str) -> str:
    """Return the help of the option that a keyword stands for, as a sentence, or "" if it stands for none."""
    name = _RENAMED.get(keyword, keyword)
    if name not in OPTIONS:
        return ""
    words = option_help(name, OPTIONS[name])
    return f"{words[0].upper()}{words[1:]}."


def _fill_in_options(text: str | None, names: Iterable[str]) -> str:
    """Return a docstring with the help for these options in the place of the line `{options}`."""
    lines = []
    for name in names:
        if words := keyword_help(name):
            lines += [name, f"    {words}"]
    return inspect.cleandoc(text or "").replace("{options}", "\n".join(lines))
