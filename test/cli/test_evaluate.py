import json
import shutil
from pathlib import Path

import logs
import numpy as np
import pytest
import torch
from toys import thorough

import mylib
from mylib.cli import main
from mylib.data import Batch, ReplayBuffer
from mylib.net.common import Net
from mylib.policy import ImitationPolicy
from mylib.run.datasets import Dataset
from mylib.run.used_episodes import UsedEpisodes
from mylib.trainer import OfflineTrainer

TINY = "--epoch 2 --update-per-epoch 5 --batch-size 16 --hidden-sizes 8"


def convert(world, name, episodes):
    flags = logs.write_log(world, Path(f"{name}.csv"), episodes)
    main(["convert", f"{name}.csv", f"{name}.hdf5", *flags])
    return flags


def verdict(line):
    main(f"evaluate {line} --json verdict.json".split())
    return json.loads(Path("verdict.json").read_text())


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("shop"))
        convert(logs.Shop(0), "log", 50)
        main(f"train --load-buffer-name log.hdf5 --run-dir run {TINY}".split())
    return folder


@pytest.fixture
def shop(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(trained, tmp_path / "shop"))


def test_a_table_gives_an_agent_that_speaks_its_terms_and_a_verdict(shop, capsys):
    assert mylib.load_agent("run").act({"Stock": 3, "weather": "Sunny"}) in logs.ORDERS
    result = json.loads(Path("run/result.json").read_text())
    assert result["best_reward"] is None and np.isfinite(result["estimated_value"])
    found = verdict("run --data log.hdf5 --plot verdict.png")
    assert (found["episodes"], found["episodes_left_out"], found["gamma"]) == (10, 40, 0.99)
    assert found["value_interval"][0] < found["value"] < found["value_interval"][1]
    held_out = ReplayBuffer.load_hdf5("log.hdf5").rew.reshape(50, 30)[2::5]
    assert found["logged_value"] == pytest.approx((held_out @ 0.99 ** np.arange(30)).mean())
    assert "a model of its behaviour was fitted" in capsys.readouterr().out
    assert Path("verdict.png").stat().st_size


def test_a_time_limit_is_kept_out_of_the_held_out_loss_as_out_of_training(shop):
    train, held_out = Dataset.split(ReplayBuffer.load_hdf5("log.hdf5"), 0.2).without_time_limits()
    assert (len(train[:]), len(held_out[:])) == (40 * 29, 10 * 29)
    assert not train[:].terminated.any() and not held_out[:].terminated.any()


def test_used_episodes_are_left_out_of_any_file_and_by_any_run(shop):
    convert(logs.Shop(0), "longer", 55)
    assert verdict("run --data longer.hdf5")["episodes"] == 15
    main(f"train bc --load-buffer-name log.hdf5 --run-dir all --held-out 0 {TINY}".split())
    with pytest.raises(SystemExit, match="50 were used in training"):
        verdict("run all")
    both = verdict("run all --data longer.hdf5")
    assert [(one["episodes"], one["confidence"]) for one in both["runs"]] == [(5, 0.95)] * 2
    assert both["value"] == both["runs"][0]["value"] >= both["runs"][1]["value"]
    Path("run/used-episodes.npz").unlink()  # as in a run from before there was one
    assert verdict("run")["episodes"] == 10


def test_a_second_table_may_lack_some_labels(shop):
    flags = convert(logs.Shop(1), "new", 12)
    text = Path("new.csv").read_text().replace("mild", "sunny").replace(",0,", ",3,")
    Path("part.csv").write_text(text)
    main(["convert", "part.csv", "part.hdf5", *flags])
    from mylib.cli.evaluation.episodes import load_for_agent

    rows = load_for_agent("part.hdf5", agent := mylib.load_agent("run"))[:]
    cells = [line.split(",") for line in text.splitlines()[1:]]
    labels = agent.table.labels["weather"]
    assert [labels[code] for code in rows.obs.categories[:, 0]] == [row[2] for row in cells]
    assert [agent.table.decode(act) for act in rows.act] == [int(row[3]) for row in cells]
    assert verdict("run --data part.hdf5")["episodes"] == 12


def test_equal_episodes_in_an_unrelated_file_are_not_taken_for_used_ones():
    ours, theirs = np.random.default_rng(0).integers(1, 9, (2, 2000)).astype(np.uint64)
    used = UsedEpisodes(ours, np.arange(2000) % 5 > 0)
    assert not used.among(theirs).any()
    assert (used.among(np.r_[theirs[:50], ours[100:]])[60:] == used.is_used[110:]).all()
    assert used.among(ours[::-1]).sum() == 1600


@pytest.mark.parametrize("algo", ["iql", "td3bc", thorough("cql"), thorough("bcq")])
def test_continuous_actions_come_back_in_the_tables_units(algo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("log.csv").write_text("x,kw,r\n" + "".join(f"{k},{100 + k},1\n" for k in range(150)))
    main(["convert", "log.csv", "log.hdf5", "--obs", "x", "--act", "kw", "--reward", "r"])
    main(f"train {algo} --load-buffer-name log.hdf5 --run-dir run {TINY}".split())
    agent = mylib.load_agent("run")
    assert 100 <= (kw := agent.act({"x": 3})) <= 249 and isinstance(kw, float)
    assert agent.act(np.float32([3])) == pytest.approx([kw])


def test_the_trainer_saves_the_policy_with_the_best_value_and_not_the_last():
    buffer, saved, values = ReplayBuffer(1), [], iter([1.0, 3.0, 2.0])
    buffer.add(Batch(obs=[0.0], act=0, rew=0, terminated=True, truncated=False))
    net, actions = Net(1, 2), logs.gym.spaces.Discrete(2)
    policy = ImitationPolicy(net, torch.optim.SGD(net.parameters()), action_space=actions)
    hooks = dict(
        value_fn=lambda _: next(values), save_best_fn=lambda _: saved.append(trainer.epoch)
    )
    (trainer := OfflineTrainer(policy, buffer, None, 3, 1, 0, 1, **hooks)).run()
    assert saved == [0, 1, 2] and trainer.best_reward == 3
