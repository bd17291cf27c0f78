"""Train Latent World Models on an Atari game: python examples/atari/atari_lwm.py"""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

from torch import nn

from mylib.data import Collector, PrioritizedVectorReplayBuffer, VectorReplayBuffer
from mylib.env import make_atari_env, wrap_deepmind
from mylib.exploration import CPCEncoder, InverseEncoder, LatentEncoder, WMSEEncoder, spread_eps
from mylib.net.atari import CompactFeatures
from mylib.net.common import Net
from mylib.net.encoders import make_encoder
from mylib.net.recurrent import RecurrentQ
from mylib.policy import RecurrentDQNPolicy
from mylib.run import (
    Fraction,
    Needs,
    NonNegative,
    Positive,
    RecurrentSettings,
    Run,
    Training,
    needs,
    parse_settings,
)
from mylib.trainer import OffpolicyTrainer

LWM = needs("agent", "lwm")
NO_WEIGHTS = Needs("a run without --resume-path", lambda cfg: not cfg.resume_path)


@dataclass(frozen=True)
class Settings(RecurrentSettings):
    """Recurrent DQN on single frames. Steps are the agent's, summed over envs; each is 4 frames."""

    task: str = "FreewayNoFrameskip-v4"  # a NoFrameskip-v4 or ALE/...-v5 id
    threads: Positive[int] | None = 1  # torch's threads; the compact networks gain little from more
    wandb_project: str | None = "atari.benchmark"  # the wandb project to log to
    # lwm adds a world model's bonus to recurrent DQN, and dqn has none
    agent: Literal["lwm", "dqn"] = "lwm"
    # the convolutional network; nature is Mnih et al.'s, and is far slower
    network: Literal["compact", "nature"] = "compact"
    # the loss by which the world model's encoder learns
    encoder: Annotated[Literal["wmse", "inverse", "cpc"], LWM] = "wmse"
    # start the encoder from an encoder.pth, or from the one in a policy.pth
    encoder_path: Annotated[str | None, LWM, NO_WEIGHTS] = None
    # pairs of frames in each update of the encoder
    encoder_batch_size: Annotated[Training[Positive[int]], LWM] = 128
    # pre-training updates of the encoder
    encoder_updates: Annotated[Training[NonNegative[int]], LWM] = 500
    # updates of the agent for each later update of the encoder
    encoder_interval: Annotated[Training[NonNegative[int]], LWM] = 16
    adam_eps: Positive[float] = 1e-5  # the epsilon of the Q-network's Adam
    n_step: Positive[int] = 5  # the number of steps in an n-step return
    # steps at the start of a sequence that only warm up the hidden state
    burn_in: NonNegative[int] = 2
    unroll: Positive[int] = 12  # steps of a sequence, after the burn-in, that are learned from
    window_stride: Positive[int] = 12  # steps between the places at which a sequence may start
    batch_size: Positive[int] = 12  # sequences in each update
    # start each sequence from the hidden state that the actor had, and not from zeros
    stored_state: bool = True
    carry_state: bool = False  # keep the hidden states from one episode to the next
    # treat the time limit as a termination, and do not bootstrap from it
    truncation_is_terminal: bool = False
    # the exponent of prioritised replay; 0 samples sequences uniformly
    alpha: NonNegative[float] = 0.9
    # the first env's epsilon; the last env's is its eighth power
    eps_train: Training[Fraction] = 0.4
    eps_test: Fraction = 0.001  # epsilon, the chance of a random action, in tests
    # the momentum of the running statistics that standardise the world model's error
    momentum: Fraction = 0.98
    pretrain_updates: NonNegative[int] = 500  # pre-training updates of the world model
    pretrain_batch_size: Positive[int] = 16  # sequences in each pre-training update
    pretrain_window: Positive[int] = 25  # steps in each pre-training sequence
    buffer_size: Positive[int] = 200_000  # the replay buffer's size, in transitions
    warmup_steps: Positive[int] = 8000  # random steps before learning starts
    training_num: Positive[int] = 16  # envs to train on
    step_per_collect: Positive[int] = 64  # env steps for each update
    step_per_epoch: Positive[int] = 128_000  # steps between tests
    overlap: Training[bool] = True  # collect on a second thread while learning

    def has_world_model(self) -> bool:
        return self.agent == "lwm"


# Ermolov and Sebe's settings: 50,000,000 frames with the warm-up.
# fmt: off
REFERENCE = dict(
    network="nature", threads=None, overlap=False, hidden_size=512, world_size=256, lr=1e-4,
    tau=0.005, burn_in=40, unroll=80, window_stride=80, momentum=0.999, adam_eps=1e-3,
    truncation_is_terminal=True, encoder_batch_size=256, encoder_updates=10_000, encoder_interval=1,
    pretrain_updates=5000, pretrain_window=100, buffer_size=1_000_000, warmup_steps=400_000,
    training_num=128, step_per_collect=128, step_per_epoch=121_000, test_num=128,
    max_test_steps=100_000, batch_size=16,
)
# fmt: on
# A crossing pays only 1, which a full-sized bonus would drown.
RECIPES = {"FreewayNoFrameskip-v4": dict(bonus_scale=0.002)}


def make_features(cfg: Settings, envs: Any, size: int) -> nn.Module:
    """Convolutions and, given a size, a layer after them."""
    frames = envs.observation_space[0]
    if cfg.network == "nature":
        nature = make_encoder(frames)
        return Net(nature, hidden_sizes=[size], device=cfg.device) if size else nature
    c, h, w = frames.shape
    net = CompactFeatures(c, h, w, cfg.device, size or 128)
    net.set_background(envs.reset()[0])
    return net


def make_latents(cfg: Settings, envs: Any) -> LatentEncoder:
    net, actions, pairs = make_features(cfg, envs, 0), envs.action_space[0], cfg.encoder_batch_size
    if cfg.encoder == "inverse":
        return InverseEncoder(net, actions, batch_size=pairs)
    if cfg.encoder == "cpc":
        return CPCEncoder(net, actions, batch_size=-(-pairs // 8))
    return WMSEEncoder(net, batch_size=pairs)


def main(cfg: Settings) -> None:
    with Run(cfg, "lwm" if cfg.agent == "lwm" else "recurrent-dqn") as run:
        env, train_envs, test_envs = make_atari_env(
            cfg.task, cfg.seed, cfg.training_num, cfg.test_num, frame_stack=1, clip_rewards=False
        )
        run.closes(env, train_envs, test_envs)

        actions, bonus = env.action_space, None
        net = RecurrentQ(make_features(cfg, test_envs, cfg.hidden_size), actions.n, cfg.hidden_size)
        if cfg.agent == "lwm":
            latents = make_latents(cfg, test_envs)
            if cfg.encoder_path and not (cfg.resume_path or run.resumes):
                latents.load(cfg.encoder_path)
            bonus = cfg.make_world_model(latents, actions, encoder_interval=cfg.encoder_interval)
        policy = cfg.make_policy(net, bonus, policy_class=RecurrentDQNPolicy)
        whole_games = partial(wrap_deepmind, cfg.task, episode_life=False, clip_rewards=False)
        run.start(policy, partial(whole_games, frame_stack=1))

        test_collector = Collector(
            policy, test_envs, exploration_noise=True, max_episode_steps=cfg.max_test_steps
        )
        if cfg.watch:
            return run.watch(test_collector)

        buffer_class = PrioritizedVectorReplayBuffer if cfg.alpha else VectorReplayBuffer
        buffer = cfg.make_buffer(buffer_class, ignore_obs_next=True)
        train_collector = Collector(policy, train_envs, buffer, exploration_noise=True)
        cfg.warm_up(run, train_collector, cfg.encoder_updates)

        eps = spread_eps(cfg.training_num, cfg.eps_train)
        trainer = OffpolicyTrainer(
            policy,
            train_collector,
            test_collector,
            train_fn=lambda epoch, env_step: policy.set_eps(eps),
            test_fn=lambda epoch, env_step: policy.set_eps(cfg.eps_test),
            save_best_fn=run.save_best,
            logger=run.logger,
            halt_fn=run.should_halt,
            overlap=cfg.overlap,
            **cfg.trainer_options(),
        )
        run.train(trainer)


if __name__ == "__main__":
    main(parse_settings(Settings, RECIPES, {"reference": REFERENCE}))
