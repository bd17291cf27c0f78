"""Atari games with DeepMind's preprocessing (Mnih et al. 2015)."""

from dataclasses import replace
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from mylib.core.errors import UsageError
from mylib.core.rng import derive_seeds
from mylib.env.atari.native import AtariVectorEnv
from mylib.env.atari.preprocessing import Preprocessing
from mylib.env.atari.single import DeepMindAtari
from mylib.env.registry import find_spec, is_atari


def wrap_deepmind(
    env_id: str,
    episode_life: bool = True,
    clip_rewards: bool = True,
    frame_stack: int = 4,
    scale: bool = False,
    warp_frame: bool = True,
    *,
    frame_size: int = 84,
    render_mode: str | None = None,
) -> gym.Env[Any, Any]:
    """One game, such as `PongNoFrameskip-v4` or `ALE/Pong-v5`, as a gymnasium env.

    Args:
        episode_life: end an episode at each lost life. The game goes on after the reset.
        clip_rewards: give only the sign of each reward.
        frame_stack: the number of frames in an observation, or 0 for a bare frame.
        scale: give float32 from 0 to 1 in place of uint8.
        warp_frame: give grey frames, `frame_size` square, in place of the RGB screen.
        render_mode: "human" for a window or "rgb_array" for pictures.
    """
    game = gym.make(_atari_spec(env_id).id, frameskip=1, render_mode=render_mode)
    options = Preprocessing(
        episode_life=episode_life,
        clip_rewards=clip_rewards,
        frame_stack=frame_stack,
        scale=bool(scale),
        warp_frame=warp_frame,
        frame_size=frame_size,
        screen_height=game.get_wrapper_attr("ale").getScreenDims()[0],
    )
    if not warp_frame and frame_size != Preprocessing.frame_size:
        raise UsageError(f"frame_size={frame_size} needs warp_frame=True, or the screen is shown.")
    return DeepMindAtari(game, options)


def make_atari_env(
    task: str,
    seed: int | None,
    training_num: int,
    test_num: int,
    *,
    env_threads: int | None = None,
    **kwargs: Any,
) -> tuple[Any, AtariVectorEnv, AtariVectorEnv]:
    """A single env, then training and test envs on ALE's native vector env, all seeded.

    Training envs end an episode at each lost life and clip rewards. Test envs play whole games
    for raw scores.

    Args:
        env_threads: emulator threads for the training envs; by default, one per core.
        kwargs: options of `wrap_deepmind`. `episode_life` and `clip_rewards` spare the test envs.

    Examples:
        >>> env, train_envs, test_envs = make_atari_env("PongNoFrameskip-v4", 0, 2, test_num=1)
        >>> train_envs.reset()[0].shape
        (2, 4, 84, 84)
    """
    if env_threads is not None and env_threads < 0:
        raise UsageError(f"env_threads cannot be negative, got {env_threads}.")
    spec = _atari_spec(task)
    env = wrap_deepmind(task, **kwargs)
    (env_seed,) = derive_seeds(seed, "single", 1)
    env.reset(seed=env_seed)
    env.action_space.seed(env_seed)
    training = env.get_wrapper_attr("preprocessing")
    testing = replace(training, episode_life=False, clip_rewards=False)
    train_envs = AtariVectorEnv(spec, training_num, training, env.action_space, env_threads)
    test_envs = AtariVectorEnv(spec, test_num, testing, env.action_space, lockstep=False)
    train_envs.seed(derive_seeds(seed, "train", training_num))
    test_envs.seed(derive_seeds(seed, "test", test_num))
    return env, train_envs, test_envs


def _atari_spec(task: str) -> EnvSpec:
    spec = find_spec(task)
    if not is_atari(spec.id):
        raise UsageError(
            f"{task} is not an Atari game. Give an id such as PongNoFrameskip-v4 or ALE/Pong-v5."
        )
    if "NoFrameskip" not in spec.name and spec.namespace != "ALE":
        raise UsageError(
            f"{task} skips a random number of frames. "
            f"Use {spec.name}NoFrameskip-v4 or ALE/{spec.name}-v5."
        )
    return spec
