"""Offline CQL in d3rlpy."""

import d3rlpy
import numpy as np
import work
from work import OFFLINE_ROWS, Work


def cql() -> Work:
    steps = list(work.atari_rows(OFFLINE_ROWS))

    def column(key):
        return np.concatenate([[step[key][k] for step in steps] for k in range(work.ENVS)])

    for step in steps:
        step["frame"] = step["obs"][:, -1:]
    dataset = d3rlpy.dataset.MDPDataset(
        *map(column, ("frame", "act", "rew", "terminated")),
        transition_picker=d3rlpy.dataset.FrameStackTransitionPicker(4),
    )
    algo = d3rlpy.algos.DiscreteCQLConfig(
        batch_size=32,
        learning_rate=1e-4,
        q_func_factory=d3rlpy.models.QRQFunctionFactory(n_quantiles=work.QUANTILES),
        target_update_interval=500,
        alpha=10,
    ).create("cpu:0")
    algo.create_impl((4, 84, 84), work.ACTIONS)

    def advance():
        for _ in range(work.UPDATES):
            algo.update(dataset.sample_transition_batch(32))

    return Work(advance, work.UPDATES, [algo.impl.q_function_optim])
