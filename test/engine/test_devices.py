"""Updates off the CPU, and compiled. Torch's meta device stands in for a GPU where it can."""

from itertools import product

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.utils._python_dispatch import TorchDispatchMode
from toys import Counter, row, thorough

from mylib.core import NonFiniteError
from mylib.data import Collector, ReplayBuffer
from mylib.data.transitions import Transitions
from mylib.env import DummyVectorEnv
from mylib.exploration import E3B, ICM, RND, VAE, WMSEEncoder, WorldModel
from mylib.net import continuous
from mylib.net.atari import DQN, QRDQN, CompactQRDQN, Rainbow
from mylib.net.common import ActorCritic, Net
from mylib.net.discrete import Actor, Critic, ImplicitQuantileNetwork
from mylib.net.encoders import make_encoder
from mylib.net.memory import Memory
from mylib.net.recurrent import RecurrentQ
from mylib.optim import adam
from mylib.policy import (
    DDPGPolicy,
    DiscreteBCQPolicy,
    DiscreteCQLPolicy,
    DiscreteCRRPolicy,
    DQNPolicy,
    ImitationPolicy,
    IQNPolicy,
    PPOPolicy,
    QRDQNPolicy,
    RainbowPolicy,
    RecurrentDQNPolicy,
    SACPolicy,
    TD3BCPolicy,
)
from mylib.policy.parts.draws import Draws

SHAPE = (2, 36, 36)
NAMES = ["dqn", "qrdqn", "cql", "bcq", "crr", "bc", "rainbow", "ddpg"]
DRAWING = ["iqn", "sac", "td3bc"]  # when compiled, these draw other numbers
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(autouse=True)
def full_precision(monkeypatch):
    """By default, a GPU's convolutions round their inputs to 10 bits."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def actor_critic(name, device):
    def trunk(**options):
        encoder = make_encoder(spaces.Box(0, 255, SHAPE, np.uint8))
        return Net(encoder, hidden_sizes=[4], device=device, **options)

    kind = continuous.ActorProb if name == "sac" else continuous.Actor
    nets = [kind(trunk(), 1, device=device)] + [
        continuous.Critic(trunk(action_shape=1, concat=True), device=device)
        for _ in range(1 if name == "ddpg" else 2)
    ]
    pairs = [(net.to(device), torch.optim.Adam(net.parameters(), 1e-4, eps=1e-3)) for net in nets]
    log_alpha, options = torch.zeros(1, device=device, requires_grad=True), {}
    if name == "sac":
        options["alpha"] = (-1, log_alpha, torch.optim.Adam([log_alpha]))
    kind = {"ddpg": DDPGPolicy, "sac": SACPolicy, "td3bc": TD3BCPolicy}[name]
    return kind(*(part for pair in pairs for part in pair), **options)


def parts(name, device="cpu"):
    np.random.seed(0)
    torch.manual_seed(0)
    buffer = ReplayBuffer(20)
    for step in range(20):
        obs, obs_next = np.random.randint(9, size=(2, *SHAPE), dtype=np.uint8)
        buffer.add(row(obs, step % 2, step % 7 == 6, act=step % 3, obs_next=obs_next))
    if name in ("ddpg", "sac", "td3bc"):
        return actor_critic(name, device), buffer
    nets = torch.nn.ModuleDict(
        {
            "q": DQN(*SHAPE, 3, device),
            "other": DQN(*SHAPE, 3, device),
            "quantiles": QRDQN(*SHAPE, 3, 4, device),
            "compact": CompactQRDQN(*SHAPE, 3, 4, device),
            "rainbow": Rainbow(*SHAPE, 3, 5, device=device),
            "iqn": ImplicitQuantileNetwork(DQN(*SHAPE, 3, device, True), 3, device=device),
            "critic": Critic(DQN(*SHAPE, 3, device, True), last_size=3, device=device),
        }
    ).to(device)
    optim = torch.optim.Adam(nets.parameters(), 1e-4, eps=1e-3)
    policy = {
        "dqn": lambda: DQNPolicy(nets.q, optim, 0.9, 2, 2, average_updates=2),
        "qrdqn": lambda: QRDQNPolicy(nets.quantiles, optim, 0.9, 4, 2, 2),
        "cql": lambda: DiscreteCQLPolicy(nets.compact, optim, 0.9, 4, 2, 2),
        "bcq": lambda: DiscreteBCQPolicy(nets.q, nets.other, optim, 0.9, 2, 2),
        "crr": lambda: DiscreteCRRPolicy(nets.q, nets.critic, optim, target_update_freq=2),
        "rainbow": lambda: RainbowPolicy(nets.rainbow, optim, 0.9, 5, -2, 2, 2, 2),
        "iqn": lambda: IQNPolicy(nets.iqn, optim, target_update_freq=2),
        "bc": lambda: ImitationPolicy(nets.q, optim, action_space=spaces.Discrete(3)),
    }[name]()
    return policy.to(device), buffer


def losses(policy, buffer):
    return [loss for _ in range(4) for loss in policy.update(8, buffer).values()]


class Crossings(TorchDispatchMode):
    """Lists what is copied off the CPU."""

    def __init__(self):
        super().__init__()
        self.copies = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if function is torch.ops.aten._to_copy.default and args[0].is_cpu and not result.is_cpu:  # noqa: SLF001
            self.copies.append((result.ndim, result.dtype, kwargs.get("non_blocking", False)))
        return result


@pytest.mark.parametrize("name", NAMES + DRAWING)
def test_frames_cross_once_as_bytes_and_only_the_losses_come_back(name, monkeypatch):
    policy, buffer = parts(name, "meta")  # whose tensors raise if they are read
    events = []
    monkeypatch.setattr(adam, "is_fused", lambda optim: True)
    optims = [objective.optim for objective in policy.list_objectives()]
    for optim in optims:
        optim.step = lambda: events.append("step")
    monkeypatch.setattr(torch.Tensor, "tolist", lambda x: events.append("read") or [0.0] * len(x))
    with Crossings() as crossings:
        policy.update(8, buffer)
    frames = [dtype for ndim, dtype, _ in crossings.copies if ndim == 4]
    assert frames == [torch.uint8] * (1 if name == "bc" else 2)
    assert all(non_blocking for *_, non_blocking in crossings.copies)
    assert events == ["step"] * len(optims) + ["read"] * (len(optims) + (name == "sac"))


def test_a_users_network_is_still_given_arrays_off_the_cpu():
    class Own(DQN):
        def forward(self, obs, state=None, info=None):
            return super().forward(torch.from_numpy(obs), state)

    net, (_, buffer) = Own(*SHAPE, 3, "meta").to("meta"), parts("dqn")
    batch, indices = buffer.sample(8)
    assert DQNPolicy(net, None).process_fn(batch, buffer, indices).returns.is_meta


@pytest.mark.parametrize("spoiled", [False, True])
def test_a_step_taken_blindly_is_skipped_if_it_would_spoil_the_weights(spoiled):
    weight = torch.nn.Parameter(torch.ones(2))
    optim = torch.optim.Adam([weight], 0.5, fused=True)
    weight.grad = torch.tensor([1.0, torch.nan if spoiled else -1.0])
    adam.step_unless(optim, torch.tensor(spoiled))
    assert weight.tolist() == pytest.approx([1, 1] if spoiled else [0.5, 1.5])
    assert optim.state[weight]["step"] == (not spoiled) and not hasattr(optim, "found_inf")


@pytest.mark.parametrize(
    "name", [name if name == "qrdqn" else thorough(name) for name in NAMES + DRAWING]
)
def test_a_compiled_update_is_whole_graphs_and_equals_a_plain_one(name, monkeypatch):
    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)  # noqa: SLF001

    torch.compiler.reset()
    with monkeypatch.context() as patch:  # so that both draw from torch's generator
        patch.setattr(Draws, "stream", lambda *_: None)
        expected = losses(*parts(name))
    (policy, buffer), graphs = parts(name), []
    policy.compile_updates(backend=backend, fullgraph=True)
    assert losses(policy, buffer) == pytest.approx(expected, rel=1e-4, abs=1e-6)
    # One for the targets, and one for each kind of loss.
    assert len(graphs) == (name != "bc") + {"ddpg": 2, "td3bc": 2, "sac": 3}.get(name, 1)


@needs_gpu
@pytest.mark.parametrize(
    ("name", "compiled"), [*product(NAMES, [False, True]), *product(DRAWING, [False])]
)
def test_updates_on_a_gpu_equal_those_on_the_cpu(name, compiled):
    torch.compiler.reset()
    policy, buffer = parts(name, "cuda")
    if compiled:
        policy.compile_updates()
    assert losses(policy, buffer) == pytest.approx(losses(*parts(name)), rel=1e-3)


def rollout_losses(name, device="cpu", **compile_options):
    np.random.seed(0)
    torch.manual_seed(0)
    frames, moves = spaces.Box(0, 255, SHAPE, np.uint8), spaces.Discrete(3)
    trunk = Net(make_encoder(frames), 0, [4], device=device)
    trunk = Memory(trunk, 4) if name == "memory" else trunk
    nets = Actor(trunk, 3, softmax_output=False, device=device), Critic(trunk, device=device)
    bonus = {
        "rnd": lambda: RND(frames, 4),
        "vae": lambda: VAE(frames, 4),
        "icm": lambda: ICM(frames, moves, 4),
        "e3b": lambda: E3B(frames, moves, 4),
    }.get(name, lambda: None)()
    optim = torch.optim.Adam(ActorCritic(*nets).to(device).parameters(), 1e-4, eps=1e-3)
    policy = PPOPolicy(*nets, optim, action_space=moves, max_grad_norm=0.5, bonus=bonus).to(device)
    if compile_options:
        policy.compile_updates(**compile_options)
    (env := Counter([5])).action_space = moves
    env.observe = lambda: np.random.randint(9, size=SHAPE, dtype=np.uint8)
    collector = Collector(policy, DummyVectorEnv([lambda: env]), ReplayBuffer(16))
    collector.collect(n_step=16)
    return np.hstack([*policy.update(0, collector.buffer, batch_size=8, repeat=2).values()])


@pytest.mark.thorough
def test_ppo_compiles_to_a_whole_graph():
    torch.compiler.reset()
    compiled = rollout_losses("plain", backend="aot_eager", fullgraph=True)
    assert compiled == pytest.approx(rollout_losses("plain"), rel=1e-4, abs=1e-6)


@needs_gpu
@pytest.mark.parametrize("name", ["plain", "memory", "rnd", "vae", "icm", "e3b"])
def test_ppo_and_the_bonuses_on_a_gpu_equal_those_on_the_cpu(name):
    assert rollout_losses(name, "cuda") == pytest.approx(rollout_losses(name), rel=1e-3, abs=1e-5)


@needs_gpu
def test_a_nan_on_a_gpu_leaves_the_weights_as_they_were():
    policy, buffer = parts("qrdqn", "cuda")
    buffer.rew[:] = np.nan
    before = [weight.clone() for weight in policy.parameters()]
    with pytest.raises(NonFiniteError):
        policy.update(8, buffer)
    assert all(map(torch.equal, before, policy.parameters()))


def recurrent_parts(device, with_world):
    _, buffer = parts("dqn")
    frames, moves = spaces.Box(0, 255, SHAPE, np.uint8), spaces.Discrete(3)
    net = RecurrentQ(make_encoder(frames), 3, 4).to(device)
    latents = WMSEEncoder(make_encoder(frames), 2, batch_size=8)
    bonus = WorldModel(latents, moves, 4, 4) if with_world else None
    optim = torch.optim.Adam(net.parameters(), 1e-4, eps=1e-3)
    return RecurrentDQNPolicy(net, optim, burn_in=2, unroll=3, bonus=bonus).to(device), buffer


def test_a_windows_loss_and_gradient_stay_on_the_device():
    policy, buffer = recurrent_parts("meta", False)
    batch, indices = buffer.sample_windows(2, 6)
    policy.loss_of(Transitions.of(policy.process_fn(batch, buffer, indices))).value.backward()
    assert policy.model.gru.weight_hh.grad.is_meta


@needs_gpu
def test_a_world_model_on_a_gpu_equals_one_on_the_cpu():
    on_gpu = losses(*recurrent_parts("cuda", True))
    assert on_gpu == pytest.approx(losses(*recurrent_parts("cpu", True)), rel=1e-2, abs=1e-4)
