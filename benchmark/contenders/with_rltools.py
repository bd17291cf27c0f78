"""SAC in RLtools, which compiles the whole loop from C++ for each size and calls a Python env.

It has no DQN, and its PPO takes only continuous actions. Its SAC works out the critics' target
once for each critic, which no setting prevents; the others work it out once for both.
"""

import os

import work
from work import Work

os.environ["RL_TOOLS_FORCE_MKL"] = "1"  # read on import; without MKL it is several times slower

import rltools

LAYERS = 3  # it counts the output layer
ENDLESS = 10**9  # at its step limit, `step` returns without doing anything


def sac(width, batch_size) -> Work:
    compiled = rltools.SAC(
        work.pendulum,
        interface_name=f"mylib_bench_{width}_{batch_size}",  # the key of its compiler's cache
        enable_evaluation=False,
        GAMMA=work.GAMMA,
        ACTOR_BATCH_SIZE=batch_size,
        CRITIC_BATCH_SIZE=batch_size,
        SHARED_BATCH=True,
        ACTOR_TRAINING_INTERVAL=1,
        CRITIC_TRAINING_INTERVAL=1,
        CRITIC_TARGET_UPDATE_INTERVAL=1,
        CRITIC_POLYAK=1 - work.TAU,
        ACTOR_HIDDEN_DIM=width,
        CRITIC_HIDDEN_DIM=width,
        ACTOR_NUM_LAYERS=LAYERS,
        CRITIC_NUM_LAYERS=LAYERS,
        ALPHA=work.FIRST_ALPHA,
        ADAPTIVE_ALPHA=True,
        TARGET_ENTROPY=work.TARGET_ENTROPY,
        OPTIMIZER_ALPHA=work.SAC_LR,
        N_WARMUP_STEPS=work.SAC_WARMUP,
        REPLAY_BUFFER_CAP=work.SAC_ROWS,
        STEP_LIMIT=ENDLESS,
    )
    state = compiled.State(0)
    for _ in range(work.SAC_WARMUP):
        state.step()

    def advance():
        for _ in range(work.pendulum_steps(batch_size)):
            state.step()

    return Work(advance, work.pendulum_steps(batch_size))
