"""Train DQN or a variant on a task with discrete actions: python examples/classic/classic_dqn.py"""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

import gymnasium as gym
import torch

from mylib.core import UsageError
from mylib.data import (
    Collector,
    HERVectorReplayBuffer,
    PrioritizedVectorReplayBuffer,
    VectorReplayBuffer,
)
from mylib.env import DummyVectorEnv
from mylib.net.common import BranchingNet, Net
from mylib.net.discrete import (
    FractionProposalNetwork,
    FullQuantileFunction,
    ImplicitQuantileNetwork,
    NoisyLinear,
)
from mylib.policy import BranchingDQNPolicy, C51Policy, DQNPolicy, FQFPolicy, IQNPolicy, QRDQNPolicy
from mylib.run import (
    RAW_UNITS,
    DQNSettings,
    HindsightSettings,
    Needs,
    NonNegative,
    Output,
    Positive,
    Run,
    Training,
    UnitSettings,
    needs,
    parse_settings,
)
from mylib.trainer import OffpolicyTrainer

UNBRANCHED = Needs("another --algo than bdq", lambda cfg: cfg.algo != "bdq")


@dataclass(frozen=True)
class Settings(DQNSettings, UnitSettings, HindsightSettings):
    """Q-learning on a gymnasium task with discrete actions. Steps are summed over envs."""

    task: str = "CartPole-v1"  # a gymnasium id, or module:Id for an env of your own
    # the algorithm; rainbow is c51 with every option on, and bdq is for multi-discrete or
    # continuous actions
    algo: Literal["dqn", "c51", "qrdqn", "iqn", "fqf", "rainbow", "bdq"] = "dqn"
    device: str = "cpu"  # cpu, cuda or cuda:N; a small network is faster on the CPU than on a GPU
    threads: Positive[int] | None = 1  # torch's threads; a small network is fastest on one
    epoch: NonNegative[int] = 50  # the most epochs to train for
    test_num: Positive[int] = 20  # episodes in a test
    hidden_sizes: tuple[Positive[int], ...] = (128, 128)  # widths of the network's layers
    # use a dueling head, which learns the state's value and the advantages separately
    dueling: Annotated[bool, UNBRANCHED] = True
    # the initial standard deviation of noisy layers; 0 uses plain layers
    noisy_std: Annotated[NonNegative[float], UNBRANCHED] = 0.0
    # the number of c51's atoms, or of qrdqn's and fqf's quantiles
    num_atoms: Annotated[Positive[int], needs("algo", "c51", "qrdqn", "fqf", "rainbow")] = 51
    # iqn, fqf: cosines in a fraction's embedding; too many make the values rough
    num_cosines: Annotated[Positive[int], needs("algo", "iqn", "fqf")] = 4
    # fqf: the learning rate of the network that proposes the fractions
    fraction_lr: Annotated[Training[NonNegative[float]], needs("algo", "fqf")] = 1e-5
    # bdq: the number of evenly spaced choices on each axis of a continuous action
    action_per_branch: Annotated[Positive[int], needs("algo", "bdq")] = 9
    # c51: the lowest return that the atoms cover
    v_min: Annotated[float, needs("algo", "c51", "rainbow")] = -100.0
    # c51: the highest return that the atoms cover
    v_max: Annotated[float, needs("algo", "c51", "rainbow")] = 100.0
    # use the Huber loss
    huber: Annotated[bool, needs("algo", "dqn", "qrdqn", "iqn", "fqf")] = False
    # test with the weights averaged over this many updates; 0 tests the latest weights
    average_updates: NonNegative[int] = 25
    batch_size: Positive[int] = 128  # transitions per update
    # at the end, record --buffer-size steps to this file
    save_buffer_name: Output[str | None] = None


# fmt: off
CARTPOLE = dict(
    hidden_sizes=(64, 64), lr=3e-3, batch_size=256, buffer_size=10_000, eps_decay_steps=5000,
    n_step=50, gamma=0.995,  # a cart that drifts off the track does so over hundreds of steps
    step_per_epoch=2500, stop_reward=500.0,  # above the threshold, so fresh episodes clear it too
    v_min=0.0, v_max=200.0, **RAW_UNITS,
)
ACROBOT = dict(
    hidden_sizes=(64, 64), gamma=0.98, n_step=3, average_updates=200, update_per_step=0.2,
    eps_train_final=0.02, v_min=-50.0, v_max=0.0, test_num=100, stop_reward=-84.0, **RAW_UNITS,
)
PENDULUM = dict(
    hidden_sizes=(64, 64), lr=2e-3, gamma=0.98, n_step=3, update_per_step=0.25, test_num=50,
    stop_reward=-180.0, **RAW_UNITS,
)
BIT_FLIP = dict(
    hidden_sizes=(256,), gamma=0.9, n_step=1, update_per_step=0.25, eps_train=0.2, epoch=10,
    eps_train_final=0.1, test_num=100, log_info="is_success:last", **RAW_UNITS,
)
# Tianshou's settings for its own CartPole test.
REFERENCE = dict(
    hidden_sizes=(128, 128, 128, 128), dueling=False, gamma=0.9, n_step=3, target_update_freq=320,
    average_updates=0, eps_train=0.1, eps_train_final=0.01, eps_decay_steps=50_000, eps_test=0.05,
    buffer_size=20_000, batch_size=64, step_per_epoch=10_000, **RAW_UNITS,
)
RAINBOW = dict(
    double=True, dueling=True, noisy_std=0.5, prioritized=True, eps_train=0.0, eps_train_final=0.0,
)
# fmt: on
RECIPES = {
    "CartPole-v1": CARTPOLE,
    "Acrobot-v1": ACROBOT,
    "Pendulum-v1": PENDULUM,
    "mylib/BitFlip-v0": BIT_FLIP,
}
ALGOS = {
    "qrdqn": dict(huber=True, num_atoms=16),
    "iqn": dict(huber=True),
    "fqf": dict(huber=True, num_atoms=8),
    "rainbow": RAINBOW,
}


def make_branching_policy(cfg: Settings, observations: Any, actions: Any) -> DQNPolicy:
    if not isinstance(actions, gym.spaces.Box | gym.spaces.MultiDiscrete):
        raise UsageError(f"bdq needs a task with MultiDiscrete or Box actions, not {actions}.")
    count = cfg.action_per_branch
    if isinstance(actions, gym.spaces.MultiDiscrete):
        cfg.refuse("action_per_branch", needs="continuous actions")
        count = int(actions.nvec.max())
    shared, head = cfg.hidden_sizes[:-1], cfg.hidden_sizes[-1:]
    encoder = cfg.make_encoder(observations)
    net = BranchingNet(encoder, actions.shape[0], count, shared, head, head, device=cfg.device)
    optim = torch.optim.Adam(net.to(cfg.device).parameters(), lr=cfg.lr, fused=True)
    options = cfg.policy_options() | dict(action_space=actions, scale_rewards=cfg.scale_rewards)
    return BranchingDQNPolicy(net, optim, **options).to(cfg.device)


def make_policy(cfg: Settings, observations: Any, actions: Any) -> DQNPolicy:
    if cfg.algo == "bdq":
        return make_branching_policy(cfg, observations, actions)
    if not isinstance(actions, gym.spaces.Discrete):
        raise UsageError(
            f"{cfg.algo} needs a task with Discrete actions, not {actions}. "
            "Use --algo bdq, or classic_sac.py."
        )
    linear = partial(NoisyLinear, noisy_std=cfg.noisy_std) if cfg.noisy_std else torch.nn.Linear
    layers: dict = dict(device=cfg.device, linear_layer=linear)
    mlp = partial(Net, cfg.make_encoder(observations), hidden_sizes=cfg.hidden_sizes, **layers)
    q_net = partial(mlp, actions.n, dueling_param=(layers, layers) if cfg.dueling else None)
    head: dict = dict(num_cosines=cfg.num_cosines, dueling=cfg.dueling, **layers)
    scale_rewards = cfg.scale_rewards
    net: torch.nn.Module
    kind: Any
    if cfg.algo == "dqn":
        net, kind = q_net(), DQNPolicy
    elif cfg.algo == "qrdqn":
        net = q_net(num_atoms=cfg.num_atoms)
        kind = partial(QRDQNPolicy, num_quantiles=cfg.num_atoms)
    elif cfg.algo == "fqf":
        net = FullQuantileFunction(mlp(), int(actions.n), cfg.hidden_sizes[-1:], **head)
        proposer = FractionProposalNetwork(cfg.num_atoms, cfg.hidden_sizes[-1]).to(cfg.device)
        own: dict = dict(
            fraction_optim=torch.optim.RMSprop(proposer.parameters(), lr=cfg.fraction_lr)
        )
        kind = partial(FQFPolicy, fraction_model=proposer, num_fractions=cfg.num_atoms, **own)
    elif cfg.algo == "iqn":
        net = ImplicitQuantileNetwork(mlp(), int(actions.n), cfg.hidden_sizes[-1:], **head)
        kind = IQNPolicy
    else:
        net = q_net(num_atoms=cfg.num_atoms, softmax=True)
        kind = partial(C51Policy, num_atoms=cfg.num_atoms, v_min=cfg.v_min, v_max=cfg.v_max)
        if scale_rewards and (cfg.v_min, cfg.v_max) != (Settings.v_min, Settings.v_max):
            cfg.refuse("scale_rewards", needs="the default --v-min and --v-max")
            scale_rewards = False  # bounds that are given are in the env's own units
    optim = torch.optim.Adam(net.to(cfg.device).parameters(), lr=cfg.lr, fused=True)
    options = cfg.policy_options() | dict(action_space=actions, scale_rewards=scale_rewards)
    return kind(net, optim, **options).to(cfg.device)


def main(cfg: Settings) -> None:
    with Run(cfg, cfg.algo) as run:
        run.records_buffer(cfg.save_buffer_name, cfg.buffer_size)
        train_envs = DummyVectorEnv([cfg.make_env] * cfg.training_num)
        test_envs = DummyVectorEnv([cfg.make_env] * cfg.test_num)
        run.closes(train_envs, test_envs)
        train_envs.seed(run.seeds("train", cfg.training_num))
        test_envs.seed(run.seeds("test", cfg.test_num))

        policy = make_policy(cfg, train_envs.observation_space[0], train_envs.action_space[0])
        run.start(policy, cfg.make_env)

        test_collector = Collector(
            policy, test_envs, exploration_noise=True, max_episode_steps=cfg.max_test_steps
        )
        if cfg.watch:
            policy.set_eps(cfg.eps_test)
            return run.watch(test_collector)

        buffer_class = PrioritizedVectorReplayBuffer if cfg.prioritized else VectorReplayBuffer
        if cfg.her and cfg.prioritized:
            raise UsageError("--her cannot use prioritised replay: add --no-prioritized.")
        buffer = (
            cfg.make_hindsight_buffer(HERVectorReplayBuffer, train_envs)
            if cfg.her
            else cfg.make_buffer(buffer_class)
        )
        train_collector = Collector(policy, train_envs, buffer, exploration_noise=True)
        cfg.warm_up(run, train_collector)

        trainer = OffpolicyTrainer(
            policy,
            train_collector,
            test_collector,
            train_fn=lambda epoch, env_step: cfg.anneal(policy, buffer, env_step),
            test_fn=lambda epoch, env_step: policy.set_eps(cfg.eps_test),
            save_best_fn=run.save_best,
            logger=run.logger,
            halt_fn=run.should_halt,
            **cfg.trainer_options(train_envs.spec[0].reward_threshold),
        )
        run.train(trainer)


if __name__ == "__main__":
    main(parse_settings(Settings, RECIPES, {"reference": REFERENCE}, algos=ALGOS))
