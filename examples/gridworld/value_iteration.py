"""Solve a grid world exactly: python examples/gridworld/value_iteration.py"""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from mylib.run import (
    Fraction,
    Needs,
    NonNegative,
    WorldSettings,
    check_picture_path,
    needs,
    run_script,
)
from mylib.tabular import heat_map, mdp_of, policy_iteration, value_iteration

MOST_PRINTED_COLUMNS = 20
EPISODES = Needs("episodes, and this script plays none", lambda cfg: False)


@dataclass(frozen=True)
class Settings(WorldSettings):
    """A world's best values and actions. A map with no goal gets one on its last floor cell."""

    solver: Literal["value", "policy"] = "value"  # value iteration or policy iteration
    gamma: Fraction = 0.9  # the discount factor
    # value iteration ends when no value changes by more than this
    tol: Annotated[NonNegative[float], needs("solver", "value")] = 1e-10
    values_image_file: str | None = None  # draw the values and actions to this .png
    arrows: Annotated[bool, needs("values_image_file")] = True  # --no-arrows draws only the values
    max_steps: Annotated[int | None, EPISODES] = None  # not used, as no episode is played


def main(cfg: Settings) -> None:
    if cfg.values_image_file:
        check_picture_path(cfg.values_image_file, "--values-image-file")
    mdp = mdp_of(cfg.make_env(needs_goal=True))
    if cfg.solver == "value":
        values, _, policy, iterations = value_iteration(mdp, cfg.gamma, cfg.tol)
    else:
        values, _, policy, iterations = policy_iteration(mdp, cfg.gamma)

    print(f"{mdp.num_states:,} states and {mdp.num_actions} actions, in {iterations:,} iterations")
    print(f"V* is {mdp.start @ values:.6g} at the start; its sum is {values.sum():.6f}")
    layout = mdp.layout
    if layout and layout.headings is None and layout.marks.shape[1] <= MOST_PRINTED_COLUMNS:
        table = np.full(layout.marks.shape, "*", object)
        table[tuple(layout.positions.T[::-1])] = [f"{value:.3f}" for value in values]
        width = max(map(len, table.flat))
        print(*(" ".join(cell.center(width) for cell in row).rstrip() for row in table), sep="\n")

    if cfg.values_image_file:
        title = f"V* at γ = {cfg.gamma}"
        figure = heat_map(mdp, values, policy if cfg.arrows else None, title=title)
        figure.savefig(cfg.values_image_file, dpi=np.clip(mdp.num_states / 25, 100, 400))
        print(f"Drew the values to {cfg.values_image_file}")


if __name__ == "__main__":
    run_script(Settings, main)
