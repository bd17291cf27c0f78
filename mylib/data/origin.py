"""What is known about where a buffer's rows came from."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from gymnasium import spaces

from mylib.env.space_json import space_from_json, space_to_json


@dataclass(frozen=True)
class Origin:
    """A `Collector` gives one to the empty buffer that it starts on. Files keep it.

    Args:
        preprocessing: how observations were changed before they were stored, such as Atari's
            settings.
        action_space: that of the stored actions: from -1 to 1, if the policy scaled them.
        env_action_space: that of the actions which the env was given.
        maybe_scaled: a policy may have scaled the actions, and the source did not say.
    """

    task: str | None = None
    observation_space: spaces.Space[Any] | None = None
    action_space: spaces.Space[Any] | None = None
    preprocessing: dict[str, Any] = field(default_factory=dict)
    env_action_space: spaces.Space[Any] | None = None
    maybe_scaled: bool = False


def origin_to_json(origin: Origin) -> dict[str, Any]:
    return {
        "task": origin.task,
        "observation_space": space_to_json(origin.observation_space),
        "action_space": space_to_json(origin.action_space),
        # It is there to be read, so an env's odd keyword is kept as its description.
        "preprocessing": json.loads(json.dumps(origin.preprocessing, default=repr, skipkeys=True)),
        "env_action_space": space_to_json(origin.env_action_space),
        "maybe_scaled": origin.maybe_scaled,
    }


def origin_from_json(description: dict[str, Any]) -> Origin:
    return Origin(
        None if description["task"] is None else str(description["task"]),
        space_from_json(description["observation_space"]),
        space_from_json(description["action_space"]),
        dict(description["preprocessing"]),
        space_from_json(description.get("env_action_space")),  # the first release had neither
        bool(description.get("maybe_scaled")),
    )


def same_game(left: str | None, right: str | None) -> bool:
    """Whether two tasks may be versions of one game, as `ALE/Pong-v5` and `PongNoFrameskip-v4`."""
    games = {re.sub(r"^.*[:/]|(NoFrameskip)?-v\d+$", "", task) for task in (left, right) if task}
    return len(games) < 2
