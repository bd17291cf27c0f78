"""Train discrete CQL on a recorded Atari buffer, which atari_qrdqn.py can make:

python examples/offline/atari_cql.py --task PongNoFrameskip-v4 --load-buffer-name expert.hdf5
"""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

import gymnasium as gym
import torch

from mylib.core import UsageError
from mylib.data import Collector
from mylib.env import make_atari_env, wrap_deepmind
from mylib.net.atari import DQN, QRDQN, CompactDQN, CompactQRDQN
from mylib.policy import BasePolicy, DiscreteCQLPolicy, ImitationPolicy
from mylib.run import (
    Formerly,
    Fraction,
    Incidental,
    Needs,
    NonNegative,
    OfflineSettings,
    Positive,
    Role,
    Run,
    Training,
    needs,
    parse_settings,
)
from mylib.trainer import OfflineTrainer

CQL = needs("algo", "cql")
TARGET = Needs("--target-update-freq above 0", lambda cfg: cfg.target_update_freq)
TASK = Needs("--task, as the file's own frames are used without one", lambda cfg: cfg.task)
GOAL = Needs("a goal, and this script trains for every epoch", lambda cfg: not cfg.early_stop)
UNUSED = Needs("to be left out, as Tianshou's script does not use it either", lambda cfg: False)
SWITCH = Needs("the value 0 or 1", lambda cfg: cfg.scale_obs in (0, 1))


@dataclass(frozen=True)
class Settings(OfflineSettings):
    """CQL or imitation from a file of Atari frames. It trains for every epoch."""

    # the buffer to learn from: an HDF5 file, or a .pkl of your own
    load_buffer_name: str = "expert_DQN_PongNoFrameskip-v4.hdf5"
    wandb_project: str | None = "offline_atari.benchmark"  # the wandb project to log to
    algo: Literal["cql", "bc"] = "cql"  # the algorithm; bc is behaviour cloning
    # the convolutional network; nature is Mnih et al.'s, and is far slower
    network: Literal["compact", "nature"] = "compact"
    # compact: the factors on the still and on the moving part of the frames
    gains: Annotated[tuple[float, float], needs("network", "compact"), Formerly((1.0, 1.0))] = (
        0.05,
        3.0,
    )
    num_quantiles: Annotated[Positive[int], CQL] = 32  # the number of quantiles for each action
    # cql, crr: the weight of the conservative term; continuous actions use a 50th of it
    min_q_weight: Annotated[Training[NonNegative[float]], CQL] = 15.0
    frames_stack: Annotated[Positive[int], TASK] = 4  # frames in an observation, as in the file
    # 1 if the file's pixels run from 0 to 1
    scale_obs: Annotated[int, TASK, SWITCH] = 0
    lr: Training[NonNegative[float]] = 1e-3  # Adam's learning rate
    weight_decay: Training[NonNegative[float]] = 0.3  # AdamW's weight decay
    adam_eps: Training[Positive[float]] = 1e-4  # Adam's epsilon
    gamma: Annotated[Training[Fraction], CQL] = 0.98  # the discount factor
    n_step: Annotated[Training[Positive[int]], CQL] = 8  # the number of steps in an n-step return
    double: Annotated[Training[bool], CQL, TARGET] = False  # use a double-Q target
    # updates between copies to the target network
    target_update_freq: Annotated[NonNegative[int], CQL] = 100
    # test with the weights averaged over this many updates; 0 tests the latest weights
    average_updates: Annotated[NonNegative[int], CQL] = 300
    # cql: epsilon, the chance of a random action, in tests
    eps_test: Annotated[Fraction, CQL] = 0.001
    batch_size: Training[Positive[int]] = 64  # transitions per update
    epoch: NonNegative[int] = 4  # epochs to train for
    # stop at the goal; --no-early-stop trains for every epoch, and tests after each
    early_stop: Annotated[bool, GOAL] = True
    update_per_epoch: Training[Positive[int]] = 3000  # updates between tests
    test_num: Positive[int] = 30  # games in a test; ten can miss a start that a policy loses from
    overlap: Training[Incidental[bool]] = True  # draw batches on a second core while learning
    # unused, as in Tianshou
    hidden_sizes: Annotated[tuple[int, ...], UNUSED] = (512,)
    log_interval: Annotated[int, Role.INCIDENTAL, UNUSED] = 100  # unused, as in Tianshou
    # not needed: such files are recognised
    buffer_from_rl_unplugged: Training[Incidental[bool]] = False


# fmt: off
# Tianshou's published settings.
REFERENCE = dict(
    network="nature", num_quantiles=200, min_q_weight=10.0, lr=1e-4, adam_eps=1e-8, n_step=1,
    double=True, target_update_freq=500, average_updates=0, batch_size=32, epoch=100,
    update_per_epoch=10_000, test_num=10, seed=1626, weight_decay=0.0, gamma=0.99,
)
# fmt: on


def make_network(cfg: Settings, observations: Any, actions: Any) -> torch.nn.Module:
    if len(observations.shape) != 3 or not isinstance(actions, gym.spaces.Discrete):
        raise UsageError(
            f"This script needs stacks of frames and discrete actions, but {cfg.load_buffer_name} "
            f"has observations of shape {observations.shape} and actions from {actions}."
        )
    (c, h, w), count = observations.shape, int(actions.n)
    options: dict = {"device": cfg.device}
    if cfg.algo == "cql":
        options["num_quantiles"] = cfg.num_quantiles
    if cfg.network == "nature":
        return (QRDQN if cfg.algo == "cql" else DQN)(c, h, w, count, **options)
    options["white"] = 255.0 if observations.dtype == "uint8" else 1.0
    options["gains"] = cfg.gains
    return (CompactQRDQN if cfg.algo == "cql" else CompactDQN)(c, h, w, count, **options)


def main(cfg: Settings) -> None:
    with Run(cfg, cfg.algo) as run:
        frames: dict = {"frame_stack": cfg.frames_stack, "scale": bool(cfg.scale_obs)}
        env = test_envs = None
        if cfg.task:
            env, unused, test_envs = make_atari_env(cfg.task, cfg.seed, 1, cfg.test_num, **frames)
            run.closes(env, unused, test_envs)
        if not cfg.watch:
            buffer, held_out = run.load_buffer(env)

        source = env or buffer.origin
        net = make_network(cfg, source.observation_space, source.action_space)
        if isinstance(net, CompactQRDQN) and not cfg.watch:
            net.set_background(buffer.sample(64)[0].obs)
        net.to(cfg.device)
        optim = torch.optim.AdamW(
            net.parameters(), cfg.lr, eps=cfg.adam_eps, weight_decay=cfg.weight_decay
        )
        policy: BasePolicy
        if cfg.algo == "bc":
            policy = ImitationPolicy(net, optim, action_space=source.action_space)
        else:
            policy = DiscreteCQLPolicy(
                net,
                optim,
                discount_factor=cfg.gamma,
                num_quantiles=cfg.num_quantiles,
                estimation_step=cfg.n_step,
                target_update_freq=cfg.target_update_freq,
                min_q_weight=cfg.min_q_weight,
                is_double=cfg.double,
                average_updates=cfg.average_updates,
            ).to(cfg.device)
            policy.set_eps(cfg.eps_test)
        whole_games = partial(wrap_deepmind, cfg.task, episode_life=False, clip_rewards=False)
        run.start(policy, partial(whole_games, **frames))

        test_collector = None
        if test_envs is not None:
            test_collector = Collector(
                policy, test_envs, exploration_noise=True, max_episode_steps=cfg.max_test_steps
            )
            if cfg.watch:
                return run.watch(test_collector)

        trainer = OfflineTrainer(
            policy,
            buffer,
            test_collector,
            max_epoch=cfg.epoch,
            update_per_epoch=cfg.update_per_epoch,
            episode_per_test=cfg.test_num,
            batch_size=cfg.batch_size,
            save_best_fn=run.save_best,
            logger=run.logger,
            held_out=held_out,
            halt_fn=run.should_halt,
            overlap=cfg.overlap,
        )
        run.train(trainer)


if __name__ == "__main__":
    main(parse_settings(Settings, presets={"reference": REFERENCE}))
