"""Compare three encoders on random play: python examples/atari/atari_encoders.py"""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy.stats import spearmanr

from mylib.core import UsageError
from mylib.data import Collector, ReplayBuffer, VectorReplayBuffer, to_numpy
from mylib.env import make_atari_env, wrap_deepmind
from mylib.exploration import CPCEncoder, InverseEncoder, LatentEncoder, WMSEEncoder
from mylib.net.atari import CompactFeatures
from mylib.net.encoders import make_encoder
from mylib.policy import RandomPolicy
from mylib.run import NonNegative, Positive, Run, RunSettings, parse_settings


@dataclass(frozen=True)
class Settings(RunSettings):
    """Trains W-MSE, inverse dynamics and CPC, and draws an episode as each embeds it."""

    task: str = "MontezumaRevengeNoFrameskip-v4"  # a NoFrameskip-v4 or ALE/...-v5 id
    # the convolutional network; nature is Mnih et al.'s, and is far slower
    network: Literal["compact", "nature"] = "compact"
    steps: Positive[int] = 32_000  # steps of random play to learn from
    training_num: Positive[int] = 16  # envs that play those steps
    # gradient steps for each encoder; CPC gets a quarter, as its batches are larger
    updates: NonNegative[int] = 1500
    batch_size: Positive[int] = 128  # pairs of frames in an update
    horizon: Positive[int] = 32  # the most steps between two frames whose distance is scored
    max_test_steps: Positive[int] = 1000  # a test episode is cut off at this length

    def trains(self) -> bool:
        """It trains no agent, and so has no epochs or checkpoints."""
        return False


REFERENCE = dict(network="nature", steps=400_000, updates=20_000, batch_size=256)
RECIPES: dict = {}


def make_encoders(cfg: Settings, envs: Any) -> dict[str, LatentEncoder]:
    frames, actions = envs.observation_space[0], envs.action_space[0]

    def net() -> torch.nn.Module:
        if cfg.network == "nature":
            return make_encoder(frames)
        c, h, w = frames.shape
        (compact := CompactFeatures(c, h, w, cfg.device, 128)).set_background(envs.reset()[0])
        return compact

    return {
        "untrained": WMSEEncoder(net()),
        "wmse": WMSEEncoder(net(), batch_size=cfg.batch_size),
        "inverse": InverseEncoder(net(), actions, batch_size=cfg.batch_size),
        "cpc": CPCEncoder(net(), actions, batch_size=-(-cfg.batch_size // 8)),
    }


def episodes_of(buffer: ReplayBuffer) -> list[np.ndarray]:
    rows = buffer[:]
    return np.split(rows.obs, np.flatnonzero(rows.done)[:-1] + 1)


def time_correlation(paths: list[np.ndarray], horizon: int) -> float:
    """Spearman's, between how far apart two frames of an episode are in latents and in steps."""
    pairs = [(path, gap) for path in paths for gap in range(1, min(horizon + 1, len(path)))]
    distances = [np.linalg.norm(path[gap:] - path[:-gap], axis=1) for path, gap in pairs]
    gaps = np.repeat([gap for _, gap in pairs], [len(one) for one in distances])
    return float(spearmanr(np.concatenate(distances), gaps).statistic)


def draw(paths: dict[str, np.ndarray], scores: dict[str, float], file: Path) -> None:
    figure = Figure(figsize=(11, 3), layout="constrained")
    for axes, (name, path) in zip(figure.subplots(1, len(paths)), paths.items()):
        centred = path - path.mean(0)
        x, y = np.linalg.svd(centred, full_matrices=False)[2][:2] @ centred.T
        axes.plot(x, y, color="lightgrey", linewidth=0.5, zorder=0)
        dots = axes.scatter(x, y, c=np.arange(len(path)), s=9)
        axes.set(title=f"{name}: {scores[name]:.2f}", xticks=[], yticks=[])
    figure.colorbar(dots, label="step")
    figure.savefig(file, dpi=90)


def main(cfg: Settings) -> None:
    with Run(cfg, "encoders") as run:
        env, train_envs, test_envs = make_atari_env(
            cfg.task, cfg.seed, cfg.training_num, cfg.test_num, frame_stack=1
        )
        run.closes(env, train_envs, test_envs)
        if cfg.watch or cfg.resume_path or cfg.record or cfg.render:
            raise UsageError(
                "This script trains no agent, so there is none to watch, resume or record."
            )
        policy, encoders = RandomPolicy(env.action_space), make_encoders(cfg, test_envs)
        whole_games = partial(wrap_deepmind, cfg.task, episode_life=False, clip_rewards=False)
        run.start(policy, partial(whole_games, frame_stack=1))
        assert run.directory is not None

        buffer = VectorReplayBuffer(cfg.steps, cfg.training_num, ignore_obs_next=True)
        Collector(policy, train_envs, buffer).collect(n_step=buffer.maxsize)
        unseen = VectorReplayBuffer(
            cfg.test_num * cfg.max_test_steps, cfg.test_num, ignore_obs_next=True
        )
        player = Collector(policy, test_envs, unseen, max_episode_steps=cfg.max_test_steps)
        player.collect(n_episode=cfg.test_num)

        shown, scores = {}, {}
        for name, encoder in encoders.items():
            encoder.to(cfg.device)
            count = {"untrained": 0, "cpc": -(-cfg.updates // 4)}.get(name, cfg.updates)
            run.pretrain(
                {f"loss/{name}": encoder.update(buffer)["loss/encoder"]} for _ in range(count)
            )
            torch.save(encoder.state_dict(), run.directory / f"encoder-{name}.pth")
            with torch.no_grad():
                paths = [to_numpy(encoder.encode(frames)) for frames in episodes_of(unseen)]
            shown[name], scores[name] = paths[0], time_correlation(paths, cfg.horizon)
            print(f"{name}: distance follows time with a correlation of {scores[name]:.2f}")
        (run.directory / "encoders.json").write_text(json.dumps(scores, indent=2))
        draw(shown, scores, run.directory / "encoders.png")


if __name__ == "__main__":
    main(parse_settings(Settings, RECIPES, {"reference": REFERENCE}))
