import io

import numpy as np
import pytest
from matplotlib import colormaps

from mylib.core import UsageError
from mylib.env import make_env, parse_map
from mylib.tabular import NumberedMiniGrid, heat_map, mdp_of, random_mdp, value_iteration

MDP = mdp_of(make_env("mylib/GridWorld-v0", layout=parse_map("*****\n*s g*\n* %**\n*****")))


def cells(figure):
    image = figure.axes[0].images[1]
    return image.to_rgba(image.get_array()), image.colorbar


def arrows(figure):
    quiver = figure.axes[0].collections[-1]
    return {(x, y): (u, v) for x, y, u, v in zip(quiver.X, quiver.Y, quiver.U, quiver.V)}


def test_tiles_and_the_bar_share_one_range_and_walls_are_left_alone():
    colours, bar = cells(heat_map(MDP, [0, 1, 2, 3, 9], low=1, high=3))
    plasma = colormaps["plasma"]
    np.testing.assert_allclose(colours[1, 1:4], [(1, 1, 1, 1), plasma(0.0), plasma(0.5)])
    np.testing.assert_allclose(colours[2, 1:4], [plasma(1.0), (0, 0, 0, 1), (0, 0, 0, 0)])
    assert (bar.vmin, bar.vmax, bar.extend) == (1, 3, "both")


def test_a_constant_has_one_colour_and_a_title_stays_text():
    figure = heat_map(MDP, np.zeros(5), title=r"$\no{$")
    figure.savefig(io.BytesIO(), dpi=20)
    np.testing.assert_allclose(cells(figure)[0][1, 1:4], [colormaps["plasma"](0.5)] * 3)


def test_arrows_point_where_the_policy_goes():
    best = value_iteration(MDP)
    found = arrows(heat_map(MDP, best.values, best.policy))
    assert found == {(1, 1): (1, 0), (2, 1): (1, 0), (1, 2): (0, -1)}
    stock = NumberedMiniGrid("MiniGrid-Empty-5x5-v0").mdp
    best = value_iteration(stock)
    figure = heat_map(stock, best.values, best.policy)
    assert arrows(figure)[3, 1] == (0, 1) and arrows(figure)[1, 3] == (1, 0)
    beside_the_goal = figure.axes[0].images[1].get_array()[2, 3]
    assert beside_the_goal == pytest.approx((1 + 0.9 + 0.9 + 0.81) / 4)  # over its four headings


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((MDP, np.zeros(4)), r"shape \(5,\)"),
        ((MDP, np.full(5, np.nan)), "finite"),
        ((MDP, np.zeros(5), np.full(5, -1)), "from 0 to 3"),
        ((random_mdp(), np.zeros(10)), "no grid"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(UsageError, match=message):
        heat_map(*arguments)
