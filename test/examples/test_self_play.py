import io

import numpy as np
import pytest
from toys import load_example

import mylib
from mylib.cli import main
from mylib.data import Batch


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    small = dict(epoch=1, step_per_epoch=40, warmup_steps=60, test_num=4, batch_size=8)
    return mylib.train("self-play", logdir=str(tmp_path_factory.mktemp("log")), **small)["run_dir"]


@pytest.mark.parametrize("side", "XO")
def test_a_person_plays_a_whole_game(run, side, monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(["X", "", "10", *"123456789"])))
    main(["watch", run, "--play", side])
    lines = capsys.readouterr().out.splitlines()
    assert lines[-1] in ("It is a draw.", "You win.", "You lose.")
    assert sum("a free square" in line for line in lines) >= 3
    assert "".join(lines[-4:-1]).count("X") >= 3


def test_a_loaded_agent_plays_both_sides_as_its_policy_does(run):
    agent, game = mylib.load_agent(run), load_example("multiagent/tic_tac_toe.py").make_game()
    (obs, _), is_over = game.reset(), False
    while not is_over:
        move = agent.act(obs)
        assert move == agent.policy(Batch([{"obs": obs}])).act[0] and np.array(obs["mask"])[move]
        obs, _, is_over, *_ = game.step(move)
