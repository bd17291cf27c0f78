"""Values, policies and features as matplotlib figures. Save one with its `savefig`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mylib.core.errors import UsageError
from mylib.env.grid.maps import FLOOR, MOVES, WALL
from mylib.tabular.mdp import MDP, Layout
from mylib.tabular.subspace import PrincipalSubspace

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_WALL_GREY, _EMPTY_GREY = 0.4, 0.85
_FORWARD = 2  # MiniGrid's action
_MOST_TURNS = 8  # and other actions, before a policy is taken never to move on
_MOST_FEATURES = 8


def heat_map(
    mdp: MDP,
    values: Any,
    policy: Any = None,
    *,
    low: float | None = None,
    high: float | None = None,
    cmap: str = "plasma",
    title: str = "",
    axes: "Axes | None" = None,
) -> "Figure":
    """`values` [S] on the grid, with a colour bar, and the actions `policy` [S] as arrows.

    Values under `low` are white, and those over `high` black. Where states share a cell it shows
    their mean, and the way that the policy leaves it when it is first reached.

    Args:
        cmap: the name of a matplotlib colour map.
        title: the text above the map.
        axes: where to draw, in place of a new figure.
    """
    from matplotlib import colormaps

    if (layout := mdp.layout) is None:
        raise UsageError("This MDP has no grid to draw on.")
    values = _per_state(mdp, values, "values").astype(float)
    low, high = values.min() if low is None else low, values.max() if high is None else high
    if not (np.isfinite(values).all() and low <= high):
        raise UsageError(f"The values must be finite, and low ({low}) at most high ({high}).")
    axes = axes or _figure(5.6, 4.6).subplots()
    axes.imshow(np.where(layout.marks == WALL, _WALL_GREY, _EMPTY_GREY), "gray", vmin=0, vmax=1)
    colours = colormaps[cmap].with_extremes(under="white", over="black")
    margin = 0.5 * max(1, abs(low)) * (low == high)
    image = axes.imshow(_by_cell(layout, values), colours, vmin=low - margin, vmax=high + margin)
    beyond = int(values.min() < low) + 2 * int(values.max() > high)
    axes.figure.colorbar(image, ax=axes, extend=("neither", "min", "max", "both")[beyond])
    _label(axes, layout.marks)
    if policy is not None:
        places, moves = _arrows(mdp, layout, _per_state(mdp, policy, "policy").astype(int))
        size: Any = dict(angles="xy", scale_units="xy", units="xy", scale=1.7, width=0.06)
        axes.quiver(*places.T, *moves.T, pivot="mid", color="white", ec="black", lw=0.3, **size)
    axes.set(xticks=[], yticks=[])
    axes.set_title(title, parse_math=False)
    return axes.get_figure(root=True)  # type: ignore[return-value]


def draw_features(
    truth: PrincipalSubspace, features: np.ndarray, mdp: MDP | None = None
) -> "Figure":
    """The first eight singular vectors, above the learned features after `truth.aligned`.

    They are heat maps if `mdp` has a grid, and otherwise lines over the states.

    Args:
        features: the learned ones [S, d].
    """
    pairs = np.stack([truth.vectors.T, truth.aligned(features).T], 1)[:_MOST_FEATURES]
    figure = _figure(3 * len(pairs) + 0.4, 5)
    for k, (pair, column) in enumerate(zip(pairs, figure.subplots(2, len(pairs), squeeze=False).T)):
        size = np.abs(pair).max()
        for vector, axes, title in zip(pair, column, (f"singular vector {k + 1}", "learned")):
            if mdp is not None and mdp.layout is not None:
                heat_map(mdp, vector, low=-size, high=size, cmap="RdBu_r", title=title, axes=axes)
            else:
                axes.plot(vector, ".-")
                axes.set(title=title, xlabel="state", ylim=(-1.1 * size, 1.1 * size))
    return figure


def draw_convergence(
    histories: Mapping[str, Sequence[Mapping[str, float]]], truth: PrincipalSubspace
) -> "Figure":
    """A panel for each metric that `learn_subspace` yields, with a line for each named run.

    Args:
        histories: for each run's name, the metrics that it yielded.
        truth: the subspace that they sought.
    """
    names = [name for name in next(iter(histories.values()))[0] if name != "step"]
    columns = -(-len(names) // 2)
    figure = _figure(3.3 * columns, 5)
    for k, name in enumerate(names):
        axes = figure.add_subplot(2, columns, k + 1, title=name.replace("_", " "), xlabel="step")
        for label, rows in histories.items():
            axes.plot([row["step"] for row in rows], [row[name] for row in rows], label=label)
        if name == "frobenius_error":
            axes.axhline(truth.least_error, color="grey", linestyle=":", label="least error")
            legend = figure.legend(loc="outside upper center", ncols=len(histories) + 1,
                                   handles=axes.lines)  # fmt: skip
            for text in legend.get_texts():
                text.set_parse_math(False)
        if name.endswith(("error", "norm")) and axes.dataLim.y1 > 0:
            axes.set_yscale("log")
        axes.locator_params("x", nbins=4)
    return figure


def _figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


def _per_state(mdp: MDP, vector: Any, name: str) -> np.ndarray:
    if np.shape(vector) != (mdp.num_states,):
        raise UsageError(f"{name} must have the shape ({mdp.num_states},), not {np.shape(vector)}.")
    return np.asarray(vector)


def _by_cell(layout: Layout, values: np.ndarray) -> np.ndarray:
    """Each cell's mean [y, x], or NaN if it has no state."""
    placed, (sums, counts) = layout.positions[:, 0] >= 0, np.zeros((2, *layout.marks.shape))
    cells = tuple(layout.positions[placed].T[::-1])
    np.add.at(sums, cells, values[placed])
    np.add.at(counts, cells, 1)
    return sums / np.where(counts, counts, np.nan)


def _label(axes: "Axes", marks: np.ndarray) -> None:
    """Each goal's, lava's and object's character, in its cell's corner, clear of the arrow."""
    from matplotlib.patheffects import withStroke

    outline, area = withStroke(linewidth=1.5, foreground="black"), (80 / max(marks.shape)) ** 2
    for mark in sorted(set(marks.flat) - {WALL, FLOOR}):
        y, x = np.argwhere(marks == mark).T - 0.28
        shape = rf"$\mathsf{{{mark}}}$".replace("%", r"\%")
        axes.scatter(x, y, area, "white", marker=shape, linewidths=0, path_effects=[outline])


def _arrows(mdp: MDP, layout: Layout, policy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places [K, 2] and directions [K, 2] of a policy's moves."""
    if not np.isin(policy, np.arange(mdp.num_actions)).all():
        raise UsageError(f"a policy's actions must be from 0 to {mdp.num_actions - 1}")
    states = np.unique(layout.positions, axis=0, return_index=True)[1]
    if layout.headings is not None:
        after = mdp.transitions.indices.reshape(mdp.rewards.shape)  # one for each action
        for _ in range(_MOST_TURNS):
            states = np.where(policy[states] == _FORWARD, states, after[states, policy[states]])
        states, policy = states[policy[states] == _FORWARD], layout.headings
    states = states[~mdp.terminal[states]]
    return layout.positions[states], np.array(MOVES)[policy[states]]
