"""Gymnasium wrappers that are named in text, as a flag or a config.json has them."""

import ast
import re
from typing import Any

import gymnasium as gym

from mylib.core.errors import UsageError, did_you_mean
from mylib.env.registry import import_for

_CALL = re.compile(r"\s*(?:([\w.]+)[:.])?(\w+)\s*(\(.*\))?\s*", re.DOTALL)


def wrapped(env: gym.Env[Any, Any], text: str) -> gym.Env[Any, Any]:
    """`text` is `Name` of gymnasium.wrappers or `module:Name`, then any `(arguments)`.

    It can name only a wrapper class, and the arguments are read as data and never run.
    """
    if not (parts := _CALL.fullmatch(text)):
        raise UsageError(f"Write a wrapper as Name or 'module:Name(key=value)', not {text!r}.")
    kind = _wrapper_class(parts[1] or "gymnasium.wrappers", parts[2])
    try:
        call: Any = ast.parse(f"wrapper{parts[3] or '()'}", mode="eval").body
        args = [ast.literal_eval(one) for one in call.args]
        keywords = {one.arg: ast.literal_eval(one.value) for one in call.keywords}
    except (SyntaxError, ValueError, TypeError, AttributeError, RecursionError):
        raise UsageError(
            f"The arguments in {text!r} must be numbers, strings, or lists or dicts of them."
        ) from None
    try:
        return kind(env, *args, **keywords)
    except (TypeError, ValueError, AssertionError) as error:
        raise UsageError(f"The wrapper {text} does not fit this env: {error!r}") from error


def _wrapper_class(module: str, name: str) -> Any:
    members = vars(import_for(module, f"the wrapper {name}")).items()
    known = {k: one for k, one in members if isinstance(one, type) and issubclass(one, gym.Wrapper)}
    if name not in known:
        hint = did_you_mean(name, known, "For a wrapper of your own, write module:Name.")
        raise UsageError(f"{module} has no wrapper {name}. {hint}")
    if issubclass(known[name], gym.wrappers.NormalizeObservation):
        raise UsageError(
            f"{name} would give each env statistics of its own, and the agent would be saved "
            "without them. Use --norm-obs."
        )
    return known[name]
