"""The compiled engine learns as well as the plain path does, and starts quickly."""

import ast
import os
import re
import statistics
import subprocess
import sys
from itertools import product

import pytest
from race import ROOT

ENGINES, SEEDS = ("plain", "auto"), range(5)
WARM_RUNS = 5  # the README's example has no seed, so its length varies
TIMED = """\
{imports}
import time, torch._dynamo  # which torch imports for any program's first optimiser
began = time.perf_counter()
{body}
print(time.perf_counter() - began)
"""


@pytest.mark.learning
@pytest.mark.parametrize(
    ("algo", "task", "solved"),
    [
        ("dqn", "CartPole-v1", 475),
        ("dqn", "Acrobot-v1", -90),
        ("ppo", "CartPole-v1", 475),
        ("ppo", "Acrobot-v1", -100),
        ("sac", "Pendulum-v1", -200),
    ],
)
def test_both_engines_learn_alike(rounds, train, capsys, algo, task, solved):
    def run(case):
        flags = ("--task", task, "--seed", case[0], "--engine", case[1])
        return train(f"classic/classic_{algo}.py", *flags)

    results = rounds(run, product(SEEDS, ENGINES))
    plain, auto = ([one for one in results if one["case"][1] == name] for name in ENGINES)
    with capsys.disabled():
        print("", table(f"{algo.upper()} on {task}", [*plain, *auto]), sep="\n", flush=True)

    # Rounding differs, so a seed takes another course on each engine, and only the five compare.
    assert median(auto, "final_reward") >= min(solved, median(plain, "final_reward"))
    plain_wins, auto_wins = (
        sum(one["final_reward"] >= solved for one in runs) for runs in (plain, auto)
    )
    assert auto_wins >= plain_wins - 1
    slowest = max(one["env_step"] for one in plain)
    assert median(auto, "env_step") <= max(slowest, 1.5 * median(plain, "env_step"))


def test_the_readmes_example_starts_quickly(rounds, tmp_path):
    script, cache = tmp_path / "example.py", tmp_path / "cache"
    script.write_text(timed_example(), "utf-8")
    variables = os.environ | {"MYLIB_CACHE_DIR": str(cache), "PYTHONPATH": str(ROOT)}

    def run(_):
        output = subprocess.check_output([sys.executable, script], cwd=tmp_path, env=variables)
        return {"seconds": round(float(output.splitlines()[-1]), 2)}

    cold, *warm = rounds(run, ["compiling", *["compiled"] * WARM_RUNS])
    assert any(path.is_file() for path in cache.rglob("*")), "the example compiled nothing"
    assert median(warm, "seconds") <= 3
    assert cold["seconds"] - median(warm, "seconds") <= 20


def timed_example() -> str:
    """The README's first Python example, which ends by printing its seconds beyond its imports."""
    source = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)[0]
    imports, body = [], []
    for statement in ast.parse(source).body:
        is_import = isinstance(statement, ast.Import | ast.ImportFrom)
        (imports if is_import else body).append(ast.unparse(statement))
    return TIMED.format(imports="\n".join(imports), body="\n".join(body))


def median(results: list[dict], key: str) -> float:
    return statistics.median(one[key] for one in results)


def table(title: str, results: list[dict]) -> str:
    lines = ["| Job | Engine | Seed | Score | Steps | Seconds |", "|---|---|---|---|---|---|"]
    for one in results:
        seed, engine = one["case"]
        figures = f"{one['final_reward']:.1f} | {one['env_step']:,} | {one['seconds']}"
        lines.append(f"| {title} | {engine} | {seed} | {figures} |")
    return "\n".join(lines)
