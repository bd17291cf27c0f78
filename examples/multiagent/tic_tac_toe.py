"""Learn tic-tac-toe by self-play: python examples/multiagent/tic_tac_toe.py

Then play against it: python examples/multiagent/tic_tac_toe.py --watch --resume-path RUN --play X
"""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Annotated, Any, Literal

import gymnasium as gym
import numpy as np
import torch

from mylib.core import UsageError
from mylib.data import Batch, Collector, PrioritizedVectorReplayBuffer, VectorReplayBuffer
from mylib.env import DummyVectorEnv, PettingZooEnv
from mylib.net.common import Net
from mylib.policy import DQNPolicy, MultiAgentPolicyManager
from mylib.run import DQNSettings, Fraction, NonNegative, Positive, Role, Run, needs, parse_settings
from mylib.trainer import OffpolicyTrainer


@dataclass(frozen=True)
class Settings(DQNSettings):
    """One DQN plays both sides. A test's score is minus the share of games lost to random play."""

    task: Literal["tic-tac-toe"] = "tic-tac-toe"  # the game
    device: str = "cpu"  # cpu, cuda or cuda:N; a small network is faster on the CPU than on a GPU
    threads: Positive[int] | None = 1  # torch's threads; a small network is fastest on one
    hidden_sizes: tuple[Positive[int], ...] = (128, 128)  # widths of the network's layers
    gamma: Fraction = 0.95  # the discount factor for each of one's own turns
    n_step: Positive[int] = 1  # the number of one's own turns in an n-step return
    batch_size: Positive[int] = 256  # transitions per update
    # test with the weights averaged over this many updates; 0 tests the latest weights
    average_updates: NonNegative[int] = 100
    eps_train_final: Fraction = 0.3  # epsilon from --eps-decay-steps on
    epoch: NonNegative[int] = 30  # the most epochs to train for
    test_num: Positive[int] = 1000  # games in a test
    stop_reward: float | None = -0.002  # stop once a test's mean return reaches this
    # with --watch, play this side yourself; X moves first
    play: Annotated[Literal["X", "O"] | None, Role.CALL, needs("watch")] = None


def make_game(**options: Any) -> PettingZooEnv:
    if not find_spec("pettingzoo"):
        raise UsageError("This script needs PettingZoo: pip install 'mylib[multiagent]'")
    import pettingzoo

    return PettingZooEnv(pettingzoo.make("aec", "classic/tictactoe-v3", **options))


class AgainstRandom(gym.Env):
    """The game from a drawn side, against drawn moves. A loss pays -1, and nothing else pays."""

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 2}

    def __init__(self, render_mode: str | None = None) -> None:
        self.game, self.render_mode = make_game(render_mode=render_mode), render_mode
        self.observation_space, self.action_space = (
            self.game.observation_space,
            self.game.action_space,
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.side, (obs, _) = int(self.np_random.integers(2)), self.game.reset()
        return self.reply(obs)[0] if self.side else obs, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        obs, rewards, is_over, *_ = self.game.step(action)
        if not is_over:
            obs, rewards, is_over, *_ = self.reply(obs)
        return obs, min(rewards[self.side], 0.0), is_over, False, {}

    def reply(self, obs: Any) -> Any:
        return self.game.step(self.np_random.choice(np.flatnonzero(obs["mask"])))

    def render(self) -> Any:
        return self.game.render()

    def close(self) -> None:
        self.game.close()


def play_a_person(policy: MultiAgentPolicyManager, side: str) -> None:
    game, squares, is_over = make_game(), list("123456789"), False
    obs, _ = game.reset()
    while not is_over:
        mark = "XO"[game.agent_idx[obs["agent_id"]]]
        if mark == side:
            print(board(squares))
            while (typed := input(f"Your move as {mark}: ").strip()) not in set(squares) - {
                "X",
                "O",
            }:
                print("Type the number of a free square.")
            move = int(typed) - 1
        else:
            move = int(policy.eval()(Batch([{"obs": obs}])).act[0])
        squares[move] = mark
        obs, rewards, is_over, *_ = game.step(move)
    print(
        board(squares),
        ["It is a draw.", "You win.", "You lose."][int(rewards["XO".index(side)])],
        sep="\n",
    )


def board(squares: list[str]) -> str:
    return "\n".join(" ".join(squares[first : first + 3]) for first in (0, 3, 6))


def main(cfg: Settings) -> None:
    with Run(cfg, "self-play") as run:
        game = make_game()
        train_envs = DummyVectorEnv([make_game] * cfg.training_num)
        test_envs = DummyVectorEnv([AgainstRandom] * min(cfg.test_num, 50))
        run.closes(game, train_envs, test_envs)
        train_envs.seed(run.seeds("train", len(train_envs)))
        test_envs.seed(run.seeds("test", len(test_envs)))

        shape = game.observation_space["observation"].shape
        net = Net(shape, game.action_space.n, cfg.hidden_sizes, device=cfg.device).to(cfg.device)
        optim = torch.optim.Adam(net.parameters(), lr=cfg.lr, fused=True)
        player = DQNPolicy(net, optim, **cfg.policy_options())
        policy = MultiAgentPolicyManager([player, player], game)
        run.start(policy, AgainstRandom)

        test_collector = Collector(
            policy, test_envs, exploration_noise=True, max_episode_steps=cfg.max_test_steps
        )
        if cfg.watch:
            player.set_eps(cfg.eps_test)
            return play_a_person(policy, cfg.play) if cfg.play else run.watch(test_collector)

        buffer = cfg.make_buffer(
            PrioritizedVectorReplayBuffer if cfg.prioritized else VectorReplayBuffer
        )
        train_collector = Collector(policy, train_envs, buffer, exploration_noise=True)
        cfg.warm_up(run, train_collector)

        trainer = OffpolicyTrainer(
            policy,
            train_collector,
            test_collector,
            train_fn=lambda epoch, env_step: cfg.anneal(player, buffer, env_step),
            test_fn=lambda epoch, env_step: player.set_eps(cfg.eps_test),
            save_best_fn=run.save_best,
            reward_metric=lambda returns: returns[:, 0] if returns.ndim > 1 else returns,
            logger=run.logger,
            halt_fn=run.should_halt,
            **cfg.trainer_options(),
        )
        run.train(trainer)


if __name__ == "__main__":
    main(parse_settings(Settings))
