import gymnasium as gym
import numpy as np
import pytest
import torch
from plant import Battery
from torch.utils._pytree import tree_map
from toys import ROOT

import mylib
from mylib.cli import main
from mylib.core import UsageError
from mylib.data import Batch, Collector, ReplayBuffer
from mylib.env import DummyVectorEnv, VectorEnvNormObs
from mylib.exploration import WorldModel
from mylib.net import continuous, discrete
from mylib.net.common import Net, Recurrent
from mylib.net.encoders import make_encoder
from mylib.net.memory import Memory
from mylib.net.recurrent import RecurrentQ
from mylib.policy import DDPGPolicy, DQNPolicy, PPOPolicy, RecurrentDQNPolicy
from mylib.run.shipping.export_file import export_file


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def adam(net):
    return torch.optim.Adam(net.parameters())


def raw_units():
    env = Battery()
    actor = continuous.Actor(Net(make_encoder(env.observation_space, norm_obs=True), 0, [8]), 1)
    critic = continuous.Critic(
        Net(make_encoder(env.observation_space, norm_obs=True), 1, [8], concat=True)
    )
    policy = DDPGPolicy(actor, adam(actor), critic, adam(critic), action_space=env.action_space)
    collector = Collector(policy, DummyVectorEnv([Battery]), ReplayBuffer(50))
    collector.collect(n_step=50, random=True)
    policy.update(8, collector.buffer)
    return policy, env


def lstm_actor():
    env, memory = gym.make("Acrobot-v1"), Memory(Net(6, 0, [8]), 8)
    actor, critic = discrete.Actor(memory, 3, softmax_output=False), discrete.Critic(memory)
    return PPOPolicy(actor, critic, adam(actor), action_space=env.action_space), env


def lstm_values():
    return DQNPolicy(net := Recurrent(2, 6, 3, hidden_layer_size=8), adam(net)), gym.make(
        "Acrobot-v1"
    )


def world_model(carry_state=False):
    env = gym.make("Acrobot-v1")
    bonus = WorldModel(
        make_encoder(env.observation_space), env.action_space, 4, 4, carry_state=carry_state
    )
    bonus.std.fill_(1)
    net = RecurrentQ(make_encoder(env.observation_space), 3, 8)
    torch.nn.init.zeros_(net.Q[0].bias)
    return RecurrentDQNPolicy(net, adam(net), bonus=bonus, carry_state=carry_state), env


def carried_state():
    return world_model(carry_state=True)


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.thorough)


@pytest.mark.parametrize(
    ("make", "ending"),
    [
        (raw_units, "onnx"),
        (lstm_actor, "pt2"),
        *(slow(make, "onnx") for make in (lstm_actor, lstm_values, world_model, carried_state)),
        *(slow(make, "pt2") for make in (raw_units, lstm_values, world_model, carried_state)),
    ],
)
def test_a_policy_from_plain_python_is_saved_and_its_file_plays_alike(make, ending, tmp_path):
    policy, env = make()
    main(["export", str(mylib.save_agent(policy, "agent", env)), file := f"agent.{ending}"])
    agent = mylib.load_agent("agent", deterministic=True)
    width = {lstm_actor: 16, lstm_values: 32, world_model: 20, carried_state: 20}.get(make)
    state = [np.zeros((1, width), np.float32)] if width else []
    (obs, _), reward, taken = env.reset(seed=0), 0.0, set()
    play = player(file)
    for _ in range(40):
        rewards = [np.float32([reward])] * policy.sees_last_step
        batch = {k: one[None] for k, one in obs.items()} if isinstance(obs, dict) else obs[None]
        found, *state = play(batch, *state, *rewards)
        np.testing.assert_allclose(found[0], act := agent.act(obs, reward), rtol=1e-3)
        taken.add(float(np.sum(act)))
        obs, reward, *_ = env.step(act)
    assert len(taken) > 1 or width
    assert ending == "pt2" or str(ROOT).encode() not in (tmp_path / file).read_bytes()


def player(file):
    if file.endswith(".pt2"):
        program = torch.export.load(file).module()

        def play(*inputs):
            given = program(*tree_map(torch.as_tensor, inputs))
            return [one.numpy() for one in (given if isinstance(given, tuple) else [given])]

        return play
    import onnxruntime

    session = onnxruntime.InferenceSession(file)

    def play(obs, *others):
        named = (
            {f"obs.{k}": one for k, one in obs.items()} if isinstance(obs, dict) else {"obs": obs}
        )
        return session.run(None, named | dict(zip(["state", "reward"], others)))

    return play


def test_a_file_that_acts_otherwise_is_not_written(tmp_path, monkeypatch):
    policy, env = raw_units()
    mylib.save_agent(policy, "agent", env)
    monkeypatch.setattr("mylib.run.shipping.export._conformed", lambda act, _: act * 0.9)
    with pytest.raises(UsageError, match="took other actions"):
        export_file("agent", "agent.pt2")
    with pytest.raises(UsageError, match=r"ends in \.onnx"):
        export_file("agent", "agent.pth")
    assert [file.name for file in tmp_path.iterdir()] == ["agent"]


def test_saving_takes_the_envs_statistics_and_disturbs_nothing(tmp_path):
    envs = VectorEnvNormObs(DummyVectorEnv([lambda: gym.make("Acrobot-v1")] * 4))
    policy, raw = DQNPolicy(Net(6, 3, [16]), None), gym.make("Acrobot-v1").observation_space
    envs.reset(seed=0)
    mylib.save_agent(policy, "agent", envs)
    assert envs.obs_rms.count == 4 and policy.training
    drawn = np.array([raw.sample() for _ in range(30)])
    wanted = policy(Batch(obs=envs.obs_rms.norm(drawn), info={})).act
    assert list(map(mylib.load_agent("agent").act, drawn)) == wanted.tolist()
    (tmp_path / "agent/config.json").touch()
    with pytest.raises(UsageError, match="holds a run"):
        mylib.save_agent(policy, "agent", envs)
