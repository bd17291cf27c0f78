"""Bringing an agent.json of format 1 up to date, so that its agent acts as it did."""

from typing import Any

from torch import Tensor

# These clipped every action unless they were told otherwise.
_CLIPPED = ("PG", "A2C", "PPO", "DDPG", "TD3", "SAC", "TD3BC")
# These shape only the learning, and are now refused where they would be idle.
_FOR_LEARNING = ("head_weights", "sequence_length", "clip_apart", "target_kl", "max_grad_norm")


def migrate(manifest: dict[str, Any], weights: dict[str, Tensor]) -> None:
    """Change both in place."""
    if manifest.get("format", 1) > 1:
        return
    steps = manifest["preprocessing"]
    if "own" in steps:
        steps["own_sides"] = ["after" if steps["own"] == "preprocess_fn" else "before"]
    for call in manifest["policy"] or ():
        (home, _, name), given = call["call"].rpartition("."), call["with"]
        if call["call"] == "mylib.net.atari.DQN" and not given.get("features_only"):
            given.pop("output_dim", None)
        if home != "mylib.policy":
            continue
        idle = list(_FOR_LEARNING)
        if given.get("action_space") is None:
            idle += ["action_scaling", "action_bound_method"]
        elif name.removesuffix("Policy") in _CLIPPED:
            given.setdefault("action_bound_method", "clip")
        if name == "ImitationPolicy":
            idle.append("bonus")
            for key in [key for key in weights if key.startswith("_bonus.")]:
                del weights[key]
        call["with"] = {key: value for key, value in given.items() if key not in idle}
