"""The loop that lets a policy play and stores what happens."""

import copy
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import torch

from mylib.core.errors import UsageError, WorkerError
from mylib.core.overrides import stock
from mylib.core.plain import from_plain, to_plain_leniently
from mylib.data import tree
from mylib.data.batch import Batch, adopt, wrap
from mylib.data.buffer.replay import ReplayBuffer, VectorReplayBuffer
from mylib.data.collect import intake
from mylib.data.collect.actor import Actor, Choice
from mylib.data.collect.base import BaseCollector
from mylib.data.collect.measures import Measure, Measuring
from mylib.data.collect.outcome import Outcome, summarize
from mylib.data.collect.playable import Chooser, Playable, playable
from mylib.data.convert import to_numpy
from mylib.data.formats.writer import HDF5Writer
from mylib.data.origin import Origin
from mylib.data.prioritized import PrioritizedReplayBuffer
from mylib.data.store import columns
from mylib.data.store.tally import Tally
from mylib.env import VectorEnvWrapper
from mylib.env.adapt import as_vector_env, backend_of
from mylib.env.backend import Start, Step

_ALL = slice(None)


@stock
class Collector(BaseCollector):
    """Plays `policy` in `env` and adds each transition to `buffer`.

    Args:
        env: one of our vector envs, any gymnasium vector env, or a single env.
        buffer: a buffer or an `HDF5Writer`, with a sub-buffer for each env. By default, only the
            latest step is kept.
        preprocess_fn: called with `obs, info, env_id` after a reset, and with `obs_next, rew,
            done, info, policy, env_id, act` after a step. The dict it returns replaces fields.
        exploration_noise: pass actions through `policy.exploration_noise`.
        max_episode_steps: when collecting episodes, cut one off as truncated at this length.
        record_log_prob: store each action's log probability, exploration included, as
            `act_log_prob`. By default, only an `HDF5Writer` is given it.

    Examples:
        >>> envs = DummyVectorEnv([lambda: gym.make("CartPole-v1")] * 4)
        >>> buffer = VectorReplayBuffer(total_size=1000, buffer_num=4)
        >>> collector = Collector(RandomPolicy(envs.action_space[0]), envs, buffer)
        >>> collector.collect(n_step=100)["n/st"], len(buffer)
        (100, 100)
    """

    _steps_together = True

    def __init__(
        self,
        policy: Chooser,
        env: Any,
        buffer: ReplayBuffer | HDF5Writer | None = None,
        preprocess_fn: Callable[..., Any] | None = None,
        exploration_noise: bool = False,
        *,
        max_episode_steps: int | None = 100_000,
        record_log_prob: bool | None = None,
    ) -> None:
        self.policy = policy
        self._env = as_vector_env(env)
        self._backend = backend_of(self.env)
        if self._steps_together and self._backend.is_async:
            raise UsageError(
                "Collector steps envs together: for wait_num or timeout, use AsyncCollector"
            )
        self.env_num = len(self._backend.action_spaces)
        if not self.env_num:
            raise UsageError("a Collector needs at least one env")
        self.buffer = _checked_buffer(buffer, self.env_num)
        # Only steps that are kept may be counted by a bonus.
        self._annotates = buffer is not None
        self.preprocess_fn = preprocess_fn
        self.exploration_noise = exploration_noise
        self.max_episode_steps = max_episode_steps
        is_recording = isinstance(buffer, HDF5Writer)
        self.record_log_prob = is_recording if record_log_prob is None else record_log_prob
        self._playable.check_action_space(self._backend.action_spaces[0])
        self._ids = np.arange(self.env_num)
        self._counts_games = False
        self._gives_up: Callable[[float], bool] | None = None
        self._tally = Tally(self.env_num)
        self._measuring: Measuring | None = None
        self._held_writes: list[Callable[[], Any]] | None = None
        self._moves_seen: int | None = None  # None while a step or reset is unfinished
        self.reset(reset_buffer=False)
        if buffer is not None and not len(buffer) and buffer.origin == Origin():
            buffer.origin = self.origin()

    @property
    def policy(self) -> Any:
        return self._policy

    @policy.setter
    def policy(self, policy: Chooser) -> None:
        self._policy, self._playable = policy, playable(policy)

    @property
    def env(self) -> Any:
        """The vector env. To play another, make another collector."""
        return self._env

    def reset(
        self, reset_buffer: bool = True, gym_reset_kwargs: dict[str, Any] | None = None
    ) -> None:
        """Reset the envs, the counters and, unless told otherwise, the buffer."""
        self.reset_env(gym_reset_kwargs)
        if reset_buffer:
            self.reset_buffer()
        self.reset_stat()

    def reset_env(self, gym_reset_kwargs: dict[str, Any] | None = None) -> None:
        """Start new episodes. Those left open in the buffer are closed as truncated."""
        # What each env shows the policy next.
        self._obs: Any = None
        self._info: Any = None
        self._actor = Actor(self._playable, self._backend.action_spaces)
        self._restart(self._ids, gym_reset_kwargs or {})

    def collect(
        self,
        n_step: int | None = None,
        n_episode: int | None = None,
        random: bool = False,
        render: float | None = None,
        no_grad: bool = True,
        gym_reset_kwargs: dict[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Collect `n_step` steps, or exactly `n_episode` episodes.

        Steps are taken in all envs together, and open episodes continue in the next call. Episodes
        are shared out among the envs beforehand, so that short ones are not favoured.

        Args:
            random: draw actions from the action space in place of the policy.
            render: if not 0, render each step and sleep this many seconds.
            gym_reset_kwargs: keywords for every reset that this call makes.

        Returns:
            The counts "n/st" and "n/ep". For each finished episode its return, length and first
            index in "rews", "lens" and "idxs", with "rew", "len", "rew_std" and "len_std" as their
            means and deviations. For each finished game, its raw score and length in "game_rews"
            and "game_lens"; these differ only where an env splits games or clips rewards.
        """
        self._check_counts(n_step, n_episode)
        with torch.set_grad_enabled(not no_grad):
            outcome = self._play(
                self._playable, n_step, n_episode, random, render, gym_reset_kwargs
            )
        return outcome.result()

    def play_games(
        self, count: int, *, gives_up: Callable[[float], bool] | None = None, **options: Any
    ) -> dict[str, Any]:
        """`collect` for `count` whole games. "rews" and "lens" are their raw scores and lengths.

        Args:
            gives_up: is asked after each step, with the sum of all negative rewards so far. If it
                says True, the result has only the games that had ended.
        """
        self._counts_games, self._gives_up = True, gives_up
        try:
            result = self.collect(n_episode=count, **options)
        finally:
            self._counts_games, self._gives_up = False, None
        return result | summarize(result["game_rews"], result["game_lens"])

    def measure_info(self, measures: Sequence[Measure]) -> None:
        """From now on a result with games has "game_info", with these measures of each."""
        self._measuring = Measuring(measures, ~self._actor.first) if measures else None

    def origin(self) -> Origin:
        """The task, spaces and preprocessing of the rows that it collects."""
        task, preprocessing = self._backend.describe()
        seen = None if self.preprocess_fn else self._backend.single_observation_space
        actions = own = self._backend.action_spaces[0]
        if mapping := self._playable.get_action_map():
            actions = mapping.stored_space(actions)
        return Origin(task, seen, actions, preprocessing, env_action_space=own)

    def play_steps(
        self,
        n_step: int,
        policy: Playable,
        random: bool = False,
        held: list[Callable[[], Any]] | None = None,
    ) -> Outcome:
        """`collect` with a stand-in for the policy, for a caller that is learning meanwhile.

        With `held`, the buffer is left alone, and the list gains the writes for the caller to make.
        """
        self._held_writes = held
        try:
            with torch.no_grad():
                return self._play(policy, n_step, random=random)
        finally:
            self._held_writes = None

    def start_episodes(self, gym_reset_kwargs: dict[str, Any] | None = None) -> None:
        """Have every env at the start of an episode, resetting only those that are not."""
        if self._moves_seen != self._backend.moves:
            self.reset_env(gym_reset_kwargs)
        elif not self._actor.first.all():
            self._restart(self._ids[~self._actor.first], gym_reset_kwargs or {})
        self._actor.memory = None

    def wrapper_state(self) -> Any:
        has_own = isinstance(self.env, VectorEnvWrapper) and hasattr(self.env, "get_state")
        return self.env.get_state() if has_own else None

    def get_episodes(self) -> dict[str, Any]:
        streams = [space.np_random.bit_generator.state for space in self._backend.action_spaces]
        state = {"action_spaces": streams, "wrapper": self.wrapper_state(), "open": None}
        if self._moves_seen != self._backend.moves:  # the next collect starts new episodes anyway
            return state
        shown = {"_obs": self._obs, "_info": self._info, "_fresh": self._actor.first}
        with suppress(WorkerError):  # a dead worker's episodes are gone, but not the rest
            parts = {
                "journals": self._backend.journals(),
                "shown": _as_dicts(shown | {"_last_step": self._actor.last_step}),
                "tally": [self._tally.returns, self._tally.lengths],
                "memory": _as_dicts(self._actor.memory),
                **({"measures": self._measuring.get_state()} if self._measuring else {}),
            }
            state["open"] = to_plain_leniently(parts)
        return state

    def set_episodes(self, state: dict[str, Any], device: Any) -> int:
        lost = self._ids
        self._take_turn()  # the buffer's open episodes are those that we resume
        if state["wrapper"] is not None:
            self.env.set_state(state["wrapper"])
        if parts := from_plain(state["open"]):
            lost = lost[~self._backend.replay(parts["journals"])]
        if len(lost) == self.env_num:
            self.reset_env()
        else:
            shown = parts["shown"]
            self._obs, self._info = shown["_obs"], shown["_info"]
            self._actor.first, self._actor.last_step = shown["_fresh"], shown["_last_step"]
            memory = tree.map_leaves(partial(_owned, device), parts["memory"])
            self._actor.memory = None if memory is None else Batch(memory)
            self._tally.returns, self._tally.lengths = parts["tally"]
            if self._measuring:
                self._measuring.set_state(parts["measures"])
            self.buffer.close_episodes(self._ids[self._actor.first])  # any there is another's
            self._moves_seen = self._backend.moves
            if len(lost):
                self._restart(lost, {})
        for space, saved in zip(self._backend.action_spaces, state["action_spaces"]):
            space.np_random.bit_generator.state = saved
        return len(lost)

    def _play(
        self,
        policy: Playable,
        n_step: int | None,
        n_episode: int | None = None,
        random: bool = False,
        render: float | None = None,
        gym_reset_kwargs: dict[str, Any] | None = None,
    ) -> Outcome:
        began, outcome, reset_kwargs = time.perf_counter(), Outcome(), gym_reset_kwargs or {}
        if self._moves_seen != self._backend.moves:
            self.reset_env(reset_kwargs)  # someone else moved the envs, or a step failed midway
        if self._take_turn():
            self._write(partial(self.buffer.close_episodes, self._ids))
        # The episodes that each env still owes.
        owed = None
        if n_episode:
            owed = (n_episode + self._ids[::-1]) // self.env_num
            # Envs without a share may still have to step, and those steps are not stored.
            self._write(partial(self.buffer.close_episodes, self._ids[owed == 0]))
        with self._actor.take_up(policy):
            while outcome.steps < (n_step or 0) if owed is None else owed.any():
                ids = self._ids if owed is None or self._backend.lockstep else np.flatnonzero(owed)
                self._moves_seen = None
                step, chosen, ids = self._advance(ids, random, reset_kwargs)
                finished = step.ids
                if len(step.ids):
                    rows, done = self._transitions(step, chosen, ids)
                    finished = self._record(rows, done, step, owed, outcome)
                if step.started:
                    self._begin(step.started)
                # Where we ended the episode, the env has not been reset.
                may_cut = len(finished) > 0 and bool(n_episode or self.preprocess_fn)
                if may_cut and len(cut := np.setdiff1d(finished, step.ids[step.ended])):
                    self._restart(cut, reset_kwargs)
                self._moves_seen = self._backend.moves
                if render:
                    self._backend.render()
                    time.sleep(render)
                if self._gives_up and self._gives_up(outcome.penalties):
                    break
        if n_episode:
            self.start_episodes(reset_kwargs)
        self._count(outcome.steps, len(outcome.lengths), time.perf_counter() - began)
        return outcome

    def _advance(
        self, ids: np.ndarray, random: bool, reset_kwargs: dict[str, Any]
    ) -> tuple[Step, Choice, np.ndarray]:
        """Act in these envs. Returns what happened, and the choices of the envs that it names."""
        with self.times.acting:
            chosen = self._choose(ids, random)
            env_actions = self._actor.env_actions(chosen.act, ids)
        with self.times.emulating:
            return self._backend.advance(env_actions, ids, reset_kwargs), chosen, ids

    def _choose(self, ids: np.ndarray, random: bool) -> Choice:
        obs = tree.take_rows(self._obs, ids)
        if random:
            return self._actor.draw(obs, ids, self.record_log_prob)
        info = tree.take_rows(self._info, ids)
        return self._actor.choose(obs, info, ids, self.exploration_noise, self.record_log_prob)

    def _transitions(
        self, step: Step, chosen: Choice, asked: np.ndarray
    ) -> tuple[Batch, np.ndarray]:
        """The rows that `step` completes, and which end an episode. The observations move on."""
        ids, act, extras, log_prob = step.ids, chosen.act, chosen.extras, chosen.log_prob
        if len(ids) < len(asked):
            kept = ids if asked is self._ids else asked.searchsorted(ids)
            act, extras = act[kept], extras[kept] if extras else extras
            log_prob = None if log_prob is None else log_prob[kept]
        obs = intake.obs_rows(step.obs_next, self._backend.single_observation_space)
        info = {"env_id": ids.copy()} if step.info is None else intake.info_rows(step.info)
        rew = np.asarray(step.rew, float)
        if rew.ndim != 1 and rew.size == len(ids):  # some envs give arrays of one number
            rew = rew.reshape(-1)
        terminated, truncated = np.asarray(step.terminated, bool), np.asarray(step.truncated, bool)
        fields = {
            "obs": wrap(tree.take_rows(self._obs, ids)),
            "obs_next": wrap(obs),
            "rew": rew,
            "terminated": terminated,
            "truncated": truncated,
            "info": wrap(info),
            "act": act,
            "policy": extras,
        }
        if log_prob is not None:
            fields[columns.LOG_PROB] = log_prob
        ended = done = fields["done"] = terminated | truncated
        rows = adopt(fields)
        if self.preprocess_fn:
            ended = step.ended  # as the function may write into the rows
            self._preprocess(rows, step)
            obs, rew, info = (intake.plain_rows(rows[key]) for key in ("obs_next", "rew", "info"))
            act, done = rows.act, rows.terminated | rows.truncated
        intake.require_finite(rew, "reward", ids)
        intake.require_finite(obs, "observation", ids)
        self._actor.note_step(ids, act, rew)
        # A final observation is never shown: its mask, say, may allow no action.
        if True not in ended.tolist():
            self._show(ids, obs, info)
        elif len(playing := (~ended).nonzero()[0]):
            self._show(ids[playing], tree.take(obs, playing), tree.take(info, playing))
        return rows, done

    def _preprocess(self, rows: Batch, step: Step) -> None:
        assert self.preprocess_fn is not None
        shown = {key: rows[key] for key in ("obs_next", "rew", "done", "info", "policy", "act")}
        changed = Batch(self.preprocess_fn(**shown, env_id=step.ids))
        rows.update(changed)
        # It may add an ending that the env does not know of, but cannot undo one.
        ended = step.ended | np.asarray(changed.get("done", False), bool)
        rows.truncated = rows.truncated | (ended & ~rows.terminated)

    def _record(
        self, rows: Batch, done: np.ndarray, step: Step, owed: np.ndarray | None, outcome: Outcome
    ) -> np.ndarray:
        """Store and count the rows of envs that owe an episode. Returns those that ended one."""
        ids, infos = step.ids, step.info
        if owed is not None and not (wanted := owed[ids] > 0).all():
            if not wanted.any():
                return ids[:0]
            rows, done, ids = rows[wanted], done[wanted], ids[wanted]
            infos = infos and list(compress(infos, wanted))
        first = self._tally.step(ids, to_numpy(rows.rew) if self.preprocess_fn else rows.rew)
        if self._measuring and infos:
            self._measuring.step(ids, infos)
        if self._gives_up:
            outcome.penalties += float(to_numpy(rows.rew).clip(max=0).sum())
        if owed is not None and self.max_episode_steps:
            cut = ~done & (self._tally.lengths[ids] >= self.max_episode_steps)
            if cut.any():
                message = f"An episode was cut off at {self.max_episode_steps} steps."
                warnings.warn(message, stacklevel=4)
                rows.truncated, done = rows.truncated | cut, done | cut
        last = done.nonzero()[0]
        if self._held_writes is None:
            self._add(rows, ids, first, last, outcome)
        else:  # the policy may reuse its arrays meanwhile
            rows = copy.deepcopy(rows)
            self._held_writes.append(partial(self._add, rows, ids, first, last, outcome))
        outcome.steps += len(ids)
        if not len(last):
            return last
        finished = ids[last]
        totals, lengths = self._tally.returns[finished], self._tally.lengths[finished].tolist()
        for row, total, length in zip(last.tolist(), totals, lengths):
            info = tree.take(rows.info, row) if "game_over" in rows.info else {}
            ends_game = "game_over" in info and self._ends_game(ids[row], info, step)
            was_game = outcome.add_episode(total, length, info, ends_game)
            if was_game and self._measuring:
                outcome.game_measures.append(self._measuring.finish(ids[row]))
            if owed is not None and (was_game or not self._counts_games):
                owed[ids[row]] -= 1
        self._tally.clear(finished)
        return finished

    def _ends_game(self, env_id: int, info: dict[str, Any], step: Step) -> bool:
        """Whether the end of an episode was more than a lost life, unknown to who keeps score."""
        if not step.terminated[step.ids == env_id][0]:
            return True
        if self._counts_games and info.get("game_steps", 0) >= (self.max_episode_steps or np.inf):
            return True
        starts = dict(zip(step.started.ids.tolist(), step.started.info)) if step.started else {}
        return starts.get(env_id, {}).get("game_steps") == 0

    def _add(
        self, rows: Batch, ids: np.ndarray, first: np.ndarray, last: np.ndarray, outcome: Outcome
    ) -> None:
        if self._annotates:
            self._playable.annotate_rows(rows, ids, first)
        starts = self.buffer.add(rows, buffer_ids=ids)[-1]
        if len(last):
            outcome.starts.extend(starts[last].tolist())

    def _write(self, write: Callable[[], Any]) -> None:
        """Change the buffer now or, while a trainer is reading it, once the trainer is ready."""
        if self._held_writes is None:
            write()
        else:
            self._held_writes.append(write)

    def _restart(self, ids: np.ndarray, reset_kwargs: dict[str, Any]) -> None:
        self._moves_seen = None
        start = self._backend.begin(ids, reset_kwargs)
        self._write(partial(self.buffer.close_episodes, start.ids))
        if self._measuring:
            self._measuring.clear(start.ids)
        self._begin(start)
        self._moves_seen = self._backend.moves

    def _begin(self, start: Start) -> None:
        obs = intake.obs_rows(start.obs, self._backend.single_observation_space)
        info = intake.info_rows(start.info)
        if self.preprocess_fn:
            obs, info = intake.preprocessed(self.preprocess_fn, start.ids, obs=obs, info=info)
        intake.require_finite(obs, "observation", start.ids)
        self._show(start.ids, obs, info)
        self._tally.clear(start.ids)
        self._actor.begin(start.ids)

    def _show(self, ids: np.ndarray, obs: Any, info: Any) -> None:
        where = _ALL if len(ids) == self.env_num else ids
        self._obs = columns.put(self._obs, where, obs, self.env_num, "obs")
        self._info = columns.put(self._info, where, info, self.env_num, "info")

    def _check_counts(self, n_step: int | None, n_episode: int | None) -> None:
        if isinstance(n_episode, (list, tuple)):
            raise TypeError(f"n_episode is a total: use n_episode={sum(n_episode)}, not a list")
        if n_step is None and n_episode is None:
            raise TypeError("collect needs n_step or n_episode")
        if n_step is not None and n_episode is not None:
            raise AssertionError("collect takes n_step or n_episode, not both")
        if (n_step if n_episode is None else n_episode) <= 0:  # type: ignore[operator]
            raise AssertionError("the count to collect must be positive")
        if n_step and n_step % self.env_num and self._steps_together:
            message = f"n_step={n_step} is rounded up to a multiple of the {self.env_num} envs."
            warnings.warn(message, stacklevel=3)


def _owned(device: Any, leaf: Any) -> Any:
    """A loaded tensor is backed by the checkpoint's file, which will be pruned."""
    return leaf.to(device, copy=True) if isinstance(leaf, torch.Tensor) else leaf


def _as_dicts(value: Any) -> Any:
    return tree.map_leaves(lambda leaf: leaf, value)


def _checked_buffer(buffer: Any, env_num: int) -> ReplayBuffer:
    if buffer is None:
        return VectorReplayBuffer(env_num, env_num)
    if buffer.buffer_num >= env_num:
        return buffer
    remedy = f"buffer_num={env_num}"
    if isinstance(buffer, ReplayBuffer):
        prefix = "Prioritized" if isinstance(buffer, PrioritizedReplayBuffer) else ""
        remedy = f"{prefix}VectorReplayBuffer(total_size={buffer.maxsize}, {remedy})"
    kind = UsageError if isinstance(buffer, VectorReplayBuffer) else TypeError
    raise kind(
        f"{env_num} envs need a sub-buffer each, but there are {buffer.buffer_num}: use {remedy}"
    )
