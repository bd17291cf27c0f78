"""The episodes of a file that some runs can be judged on, in the terms that their agents use."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from mylib.core.errors import UsageError
from mylib.data import Batch, Origin, ReplayBuffer
from mylib.data.files import load_buffer
from mylib.data.files.fit import require_fit
from mylib.data.files.loading import is_pickle
from mylib.data.formats.guards import reading
from mylib.data.store.episodes import find_episodes
from mylib.data.tables.roles import folded
from mylib.data.tables.schema import Schema, label_key
from mylib.run import Agent
from mylib.run.datasets import Dataset, load_for
from mylib.run.used_episodes import UsedEpisodes, digests_of, read_used


def load_for_agent(path: str, agent: Agent) -> ReplayBuffer:
    """The file's rows, with a table's categories numbered as the agent's own table had them."""
    buffer = load_buffer(path)
    with reading(path):
        origin, schema = buffer.origin, Schema.within(buffer.origin.preprocessing)
        if origin.maybe_scaled and isinstance(agent.action_space, spaces.Box):
            raise UsageError("its actions' units are unknown. State them with `mylib convert`")
        if origin.preprocessing.get("normalized_obs"):
            raise UsageError("its observations were normalised, and an agent takes raw ones")
        if agent.table and schema:
            buffer = _recoded(buffer, schema, agent.table)
        elif (table := agent.table or schema) and not table.numbers_its_choices:
            raise UsageError("only one of it and the run has its actions as a table's labels")
        require_fit(buffer, Origin(None, agent.observation_space))
        is_box = isinstance(agent.action_space, spaces.Box)
        if origin.action_space is None:
            buffer.origin = replace(buffer.origin, action_space=agent.action_space)
        elif is_box != isinstance(origin.action_space, spaces.Box):
            raise UsageError(
                f"its actions are from {origin.action_space}, not {agent.action_space}"
            )
    return buffer


def used_by(run: Path, settings: dict[str, Any], buffer: ReplayBuffer) -> np.ndarray:
    """For each episode of `buffer`, whether the run learned from it or was chosen by it."""
    files, digests = read_used(run), digests_of(buffer)
    if files is None and (own := settings.get("load_buffer_name")) is not None:
        if not own or is_pickle(own) or not Path(own).exists():
            raise UsageError(
                f"{run} has no record of the episodes that it learned from, and its file {own!r} "
                "cannot be read to find them. Run this from the folder that it was trained in."
            )
        held_out = 0 if settings.get("task") else settings.get("held_out", 0)
        dataset = Dataset.split(load_for(own, None, Origin()), held_out)
        files = [UsedEpisodes.of(dataset.whole, dataset.held_out)]
    return np.any([np.zeros(len(digests), bool), *(one.among(digests) for one in files or ())], 0)


def without(buffer: ReplayBuffer, used: np.ndarray) -> ReplayBuffer:
    episodes = find_episodes(buffer.row_store)
    return buffer.view(episodes.rows[~used.repeat(episodes.lengths)])


def _recoded(buffer: ReplayBuffer, found: Schema, wanted: Schema) -> ReplayBuffer:
    for kind, ours, theirs in (
        ("numbers", found.numeric, wanted.numeric),
        ("categories", list(found.labels), list(wanted.labels)),
        ("actions", found.roles.act, wanted.roles.act),
    ):
        if _folded(ours) != _folded(theirs):
            raise UsageError(
                f"its {kind} are the columns {list(ours)}, and the run's {list(theirs)}"
            )
    codes = [
        np.array([wanted.code_of(name, label) for label in labels], np.int32)
        for name, labels in zip(wanted.labels, found.labels.values())
    ]

    def relabel_obs(_: np.ndarray, obs: Batch) -> Batch:
        columns = [code[column] for code, column in zip(codes, obs.categories.T)]
        return Batch({**vars(obs), "categories": np.stack(columns, 1)})

    relabel: dict[str, Any] = {"obs": relabel_obs} if codes else {}
    actions = buffer.origin.action_space
    if found.choices and wanted.choices:  # those that the agent lacks come after its own
        keys = [
            [tuple(map(label_key, one)) for one in side.choices or ()] for side in (wanted, found)
        ]
        places = {key: place for place, key in enumerate(dict.fromkeys(keys[0] + keys[1]))}
        numbers, actions = np.array([places[key] for key in keys[1]]), spaces.Discrete(len(places))
        relabel["act"] = lambda _, act: numbers[act]
    assert actions is not None
    view = buffer.view(relabel=relabel)
    view.origin = wanted.origin(actions)
    return view


def _folded(names: Sequence[str]) -> list[str]:
    return list(map(folded, names))
