"""Learn the principal subspace of a task matrix: python examples/gridworld/subspaces.py"""

import json
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

import numpy as np

from mylib import tabular
from mylib.run import (
    Fraction,
    Needs,
    NonNegative,
    Positive,
    WorldSettings,
    make_run_directory,
    needs,
    run_script,
)

WORLD = Needs("--tasks other than synthetic", lambda cfg: cfg.tasks != "synthetic")
DRAWN = Needs("a random --map, or --tasks synthetic", lambda cfg: not cfg.uses_map())
EPISODES = Needs("episodes, and this script plays none", lambda cfg: False)
SAMPLED = needs("estimator", "lissa", "naive", "naive++")
COUNTED = needs("tasks", "random-rewards", "random-policies", "synthetic")
SYNTHETIC = needs("tasks", "synthetic")


@dataclass(frozen=True)
class Settings(WorldSettings):
    """Learns features from sampled entries. --map also takes random and sparse_random MDPs."""

    # classic_fourrooms, another named map, a file, a MiniGrid id, random or sparse_random
    map: Annotated[str, WORLD] = "classic_fourrooms"
    start: Annotated[tuple[int, int] | None, EPISODES] = None  # not used, as no episode is played
    max_steps: Annotated[int | None, EPISODES] = None  # not used, as no episode is played
    # column, row and reward, for each goal that does not pay 1
    custom_rewards: Annotated[tuple[float, ...], needs("tasks", "random-policies")] = ()
    # how the gradient is estimated from sampled entries
    estimator: Literal["lissa", "oracle", "naive", "naive++", "minibatch", "explicit"] = "lissa"
    # the task matrix; sr is the successor representation, and synthetic needs no map
    tasks: Literal["sr", "normalized-sr", "random-rewards", "random-policies", "synthetic"] = "sr"
    # columns of the task matrix
    task_count: Annotated[Positive[int], COUNTED] = 50
    gamma: Annotated[Fraction, WORLD] = 0.99  # the discount factor
    # the number of states in a random MDP or a synthetic matrix
    num_states: Annotated[Positive[int], DRAWN] = 10
    # the number of actions in a random MDP
    num_actions: Annotated[Positive[int], WORLD, needs("map", "random", "sparse_random")] = 2
    # sparse_random: the share of states that an action cannot lead to
    sparsity: Annotated[Fraction, WORLD, needs("map", "sparse_random")] = 0.75
    # synthetic: the shape of the singular values
    spectrum: Annotated[Literal["drawn", "linear", "geometric"], SYNTHETIC] = "drawn"
    dimension: Positive[int] = 4  # d, the number of features to learn
    main_rows: Positive[int] = 32  # M, the states that a step moves
    # N, the states in each estimate of a task's projection
    weight_rows: Annotated[Positive[int], SAMPLED] = 32
    # J, the states in each estimate of the inverse covariance
    inverse_rows: Annotated[Positive[int], SAMPLED] = 32
    # LiSSA's step size, which must be under 2
    kappa: Annotated[Positive[float], needs("estimator", "lissa")] = 1.9
    l2: NonNegative[float] = 0.0  # weight decay on the drawn states
    # added to the diagonal of the matrix that LiSSA inverts
    penalty: Annotated[NonNegative[float], needs("estimator", "lissa")] = 0.0
    lr: NonNegative[float] | None = None  # the learning rate; by default 0.1, and 0.01 for explicit
    lr_decay: bool = True  # lower the learning rates linearly, to 0 after --epoch
    adam: bool = False  # use Adam in place of plain gradient descent
    steps: NonNegative[int] = 20_000  # steps of gradient descent
    interval: Positive[int] = 1000  # steps between measurements
    seed: NonNegative[int] = 0  # the random seed
    logdir: str = "log"  # the run directory is made under this

    def uses_map(self) -> bool:
        return self.tasks != "synthetic" and self.map not in ("random", "sparse_random")


def make_mdp(cfg: Settings, rng: np.random.Generator) -> tabular.MDP:
    if cfg.map == "random":
        return tabular.random_mdp(cfg.num_states, cfg.num_actions, rng)
    if cfg.map == "sparse_random":
        return tabular.sparse_random_mdp(cfg.num_states, cfg.num_actions, cfg.sparsity, seed=rng)
    return tabular.mdp_of(cfg.make_env(needs_goal=cfg.tasks == "random-policies"))


def make_tasks(cfg: Settings, mdp: tabular.MDP | None, rng: np.random.Generator) -> np.ndarray:
    if mdp is None:
        return tabular.synthetic_tasks(cfg.num_states, cfg.task_count, cfg.spectrum, rng)
    if cfg.tasks == "random-rewards":
        return tabular.random_reward_tasks(mdp, cfg.task_count, cfg.gamma, rng)
    if cfg.tasks == "random-policies":
        return tabular.random_policy_tasks(mdp, cfg.task_count, cfg.gamma, rng)
    return tabular.successor_representation(mdp, cfg.gamma, normalize=cfg.tasks == "normalized-sr")


def main(cfg: Settings) -> None:
    estimator = tabular.Estimator(
        cfg.estimator,
        main_rows=cfg.main_rows,
        weight_rows=cfg.weight_rows,
        inverse_rows=cfg.inverse_rows,
        kappa=cfg.kappa,
        l2=cfg.l2,
        penalty=cfg.penalty,
    )
    rng = np.random.default_rng(cfg.seed)
    mdp = None if cfg.tasks == "synthetic" else make_mdp(cfg, rng)
    truth = tabular.PrincipalSubspace(make_tasks(cfg, mdp, rng), cfg.dimension)

    lr = (0.01 if cfg.estimator == "explicit" else 0.1) if cfg.lr is None else cfg.lr
    options: Any = dict(lr_decay=cfg.lr_decay, adam=cfg.adam, interval=cfg.interval, seed=rng)
    descent = tabular.learn_subspace(truth, estimator, cfg.steps, lr, **options)
    features, first = next(descent)
    history, subject = [first], cfg.map if mdp else "synthetic"
    folder = make_run_directory(cfg.logdir, subject, cfg.estimator, cfg.seed)
    print(f"Learning by {cfg.estimator} on {subject}, seed {cfg.seed}; results go to {folder}")
    try:
        for features, metrics in descent:  # noqa: B007
            history.append(metrics)
            print(
                f"step {metrics['step']:,}: Grassmann distance {metrics['grassmann_distance']:.3f},"
                f" error {metrics['frobenius_error']:.6g} (least {truth.least_error:.6g})",
                flush=True,
            )
    finally:  # what led up to an overflow or a Ctrl-C is worth keeping
        curves: Any = {name: [metrics[name] for metrics in history] for name in first}
        np.savez(
            folder / "arrays.npz",
            features=features,
            singular_vectors=truth.vectors,
            singular_values=truth.singular_values,
            **curves,
        )
        last = {name: value for name, value in history[-1].items() if np.isfinite(value)}
        result = {**last, "least_error": truth.least_error, "settings": asdict(cfg) | {"lr": lr}}
        (folder / "result.json").write_text(json.dumps(result, indent=2) + "\n")
        tabular.draw_features(truth, features, mdp).savefig(folder / "features.png")
        tabular.draw_convergence({cfg.estimator: history}, truth).savefig(folder / "curves.png")


if __name__ == "__main__":
    run_script(Settings, main)
