"""Which example trains which algorithm on which kind of task."""

from typing import NamedTuple

from mylib.core.errors import UsageError, did_you_mean
from mylib.env.registry import find_spec, is_atari

GYMNASIUM, ATARI, MINIGRID = "any gymnasium env", "Atari", "MiniGrid"
VOLUME, LABYRINTH = "mylib/Volume-v0", "mylib/Labyrinth-v0"
TIC_TAC_TOE = "tic-tac-toe"


class Entry(NamedTuple):
    algorithm: str
    tasks: str  # one of the kinds above
    script: str  # within the examples
    choice: tuple[str, str] | None = None  # the setting and value that pick the algorithm there


def _entries(tasks: str, script: str, *algorithms: str) -> list[Entry]:
    if len(algorithms) == 1:
        return [Entry(algorithms[0], tasks, script)]
    return [Entry(name, tasks, script, ("algo", name)) for name in algorithms]


def _recurrent(tasks: str, script: str) -> list[Entry]:
    agents = {"lwm": "lwm", "recurrent-dqn": "dqn"}
    return [Entry(name, tasks, script, ("agent", agent)) for name, agent in agents.items()]


ENTRIES = [
    *_entries(GYMNASIUM, "classic/classic_ppo.py", "ppo", "a2c", "npg", "trpo", "gail"),
    *_entries(GYMNASIUM, "classic/classic_sac.py", "sac", "td3", "ddpg", "redq", "tqc", "crossq"),
    *_entries(
        GYMNASIUM, "classic/classic_dqn.py", "dqn", "c51", "qrdqn", "iqn", "fqf", "rainbow", "bdq"
    ),
    *_entries(GYMNASIUM, "classic/classic_psrl.py", "psrl"),
    *_entries(GYMNASIUM, "offline/classic_offline.py", "iql", "cql", "bcq", "crr", "bc", "td3bc"),
    *_entries(ATARI, "atari/atari_qrdqn.py", "qrdqn"),
    *_entries(ATARI, "atari/atari_dqn.py", "dqn", "c51", "iqn", "rainbow"),
    *_entries(ATARI, "atari/atari_ppo.py", "ppo", "a2c"),
    *_entries(ATARI, "distributed/atari_apex.py", "apex"),
    *_entries(ATARI, "offline/atari_cql.py", "cql", "bc"),
    *_entries(MINIGRID, "minigrid/minigrid_ppo.py", "ppo", "a2c"),
    *_entries(MINIGRID, "minigrid/minigrid_dqn.py", "dqn"),
    *_entries(VOLUME, "volume/volume_dqn.py", "dqn"),
    *_recurrent(LABYRINTH, "labyrinth/labyrinth_lwm.py"),
    *_recurrent(ATARI, "atari/atari_lwm.py"),
    *_entries(TIC_TAC_TOE, "multiagent/tic_tac_toe.py", "self-play"),
]
ALGORITHMS = list(dict.fromkeys(entry.algorithm for entry in ENTRIES))


def kind_of(task: str) -> str:
    if task == TIC_TAC_TOE:
        return task
    name = find_spec(task).id
    if name.startswith(("MiniGrid-", "BabyAI-")):
        return MINIGRID
    return ATARI if is_atari(name) else name if name in (VOLUME, LABYRINTH) else GYMNASIUM


def entry_for(algorithm: str, kind: str | None) -> Entry:
    """Without a kind of task, the first that has the algorithm."""
    if not (own := [one for one in ENTRIES if one.algorithm == algorithm.lower()]):
        hint = did_you_mean(algorithm, ALGORITHMS, "`mylib train --list` shows them all.")
        raise UsageError(f"There is no algorithm {algorithm!r}. {hint}")
    # Atari's and MiniGrid's observations need their own scripts' preprocessing.
    kinds = [kind] if kind in (ATARI, MINIGRID) else [kind or own[0].tasks, GYMNASIUM]
    for entry in (one for tasks in kinds for one in own if one.tasks == tasks):
        return entry
    others = ", ".join(one.algorithm for one in ENTRIES if one.tasks == kinds[-1])
    raise UsageError(
        f"{algorithm} is for {' and '.join(one.tasks for one in own)}, and not for this task. "
        f"Choose from: {others}."
    )


def listing() -> list[str]:
    """A table of the choices."""
    rows = [("Algorithms", "Tasks", "Script")]
    for script in dict.fromkeys(entry.script for entry in ENTRIES):
        own = [entry for entry in ENTRIES if entry.script == script]
        tasks = own[0].tasks + ", from a file" * script.startswith("offline/")
        rows.append((" ".join(one.algorithm for one in own), tasks, f"examples/{script}"))
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
