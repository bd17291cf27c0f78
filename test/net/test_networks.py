import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import conv2d

from mylib.net.atari import (
    C51,
    DQN,
    QRDQN,
    CompactC51,
    CompactQRDQN,
    Rainbow,
    layer_init,
    scale_obs,
)
from mylib.net.common import MLP, ActorCritic, Net, Recurrent
from mylib.net.continuous import ActorProb
from mylib.net.discrete import ImplicitQuantileNetwork, NoisyLinear, sample_noise
from mylib.net.recurrent import RecurrentQ


def frames(count=3, shape=(4, 84, 84)):
    return np.random.randint(256, size=(count, *shape), dtype=np.uint8)


def test_mlp_layers_and_their_arguments():
    mlp = MLP(3, 2, [4, 5], nn.LayerNorm, {"eps": 0.5}, [nn.LeakyReLU, None], [(0.3,), None])
    kinds = [nn.Linear, nn.LayerNorm, nn.LeakyReLU, nn.Linear, nn.LayerNorm, nn.Linear]
    assert [type(layer) for layer in mlp.model] == kinds
    assert (mlp.model[4].eps, mlp.model[2].negative_slope) == (0.5, 0.3)
    assert mlp(np.ones((7, 3, 1), int)).shape == (7, 2) and MLP(3, 0, [4]).output_dim == 4
    assert MLP(3, 2, flatten_input=False)(np.ones((7, 5, 3))).shape == (7, 5, 2)
    with pytest.raises(ValueError, match="each of 2"):
        MLP(3, 2, [4, 5], activation=[nn.ReLU])


def test_net_shapes():
    obs = np.ones((7, 2, 3))
    assert list(Net((2, 3), np.int64(4), [5]).state_dict())[-1] == "model.model.2.bias"
    probabilities, state = Net((2, 3), 4, softmax=True, num_atoms=5)(obs, state="kept")
    torch.testing.assert_close(probabilities.sum(2), torch.ones(7, 4))
    assert state == "kept" and Net((2, 3), 0, [5])(obs)[0].shape == (7, 5)
    assert Net(2, 4, [5], concat=True)(obs)[0].shape == (7, 5)


def test_dueling_by_hand():
    net = Net(1, 2, dueling_param=({}, {}))
    weights = {"Q.model.0.weight": [[1.0], [3.0]], "V.model.0.weight": [[10.0]]}
    net.load_state_dict(
        {
            key: torch.tensor(weights.get(key, 0.0)).expand_as(v)
            for key, v in net.state_dict().items()
        }
    )
    assert net([[1.0]])[0].tolist() == [[9, 11]]


def test_recurrent_steps_equal_a_whole_sequence():
    net, obs = Recurrent(2, 3, 4, hidden_layer_size=5), torch.randn(7, 2, 3)
    _, state = net(obs[:, 0])
    assert state["hidden"].shape == (7, 2, 5)
    torch.testing.assert_close(net(obs[:, 1], state)[0], net(obs)[0])


def test_shared_parameters_are_listed_once():
    shared = nn.Linear(1, 1)
    assert len(list(ActorCritic(shared, nn.Sequential(shared)).parameters())) == 2


@pytest.mark.parametrize(
    ("options", "layers", "width"),
    [
        ({}, ["0.0", "0.2", "0.4", "1", "3"], 6),
        ({"features_only": True}, ["0", "2", "4"], 3136),
        ({"features_only": True, "output_dim": 9}, ["0.0", "0.2", "0.4", "1"], 9),
    ],
)
def test_the_nature_network_has_tianshous_keys(options, layers, width):
    net, obs = DQN(4, 84, 84, 6, **options), frames()
    assert list(net.state_dict())[::2] == [f"net.{layer}.weight" for layer in layers]
    assert net.output_dim == width
    torch.testing.assert_close(net(obs)[0], net.net(torch.tensor(obs).float()), atol=1e-3, rtol=0)


@pytest.mark.parametrize("shape", [(4, 84, 84), (1, 40, 48), (3, 42, 45)])
def test_the_nature_networks_first_layer_equals_the_plain_formula(shape):
    conv, obs = DQN(*shape, 3, features_only=True).net[0], torch.tensor(frames(3, shape))
    outputs = conv(obs), conv2d(obs.float(), conv.weight, conv.bias, stride=4)
    torch.testing.assert_close(*outputs, atol=1e-3, rtol=0)
    gradients = [torch.autograd.grad(out.square().mean(), conv.weight) for out in outputs]
    torch.testing.assert_close(*gradients, atol=1e-2, rtol=1e-4)


def test_a_layer_put_before_the_nature_network_is_given_floats():
    net, obs = DQN(4, 84, 84, 3), frames()
    net.net = nn.Sequential(nn.InstanceNorm2d(4), net.net)
    torch.testing.assert_close(net(obs)[0], net.net(torch.tensor(obs).float()))


def test_quantiles_are_action_major():
    net, obs = QRDQN(4, 84, 84, 3, 5), frames()
    assert torch.equal(net(obs)[0][:, 1], DQN.forward(net, obs)[0][:, 5:10])


def test_scale_obs_and_layer_init():
    net, obs = scale_obs(DQN)(4, 84, 84, 2, layer_init=layer_init), frames()
    torch.testing.assert_close(net(obs)[0], DQN.forward(net, obs / 255)[0])
    weight = net.net[3].weight
    torch.testing.assert_close(weight @ weight.T, 2 * torch.eye(2))


@pytest.mark.parametrize("shape", [(4, 84, 84), (1, 12, 20), (3, 16, 12)])
@pytest.mark.parametrize("white", [255, 1.0])
@pytest.mark.parametrize("moving", [0, 0.003, 1])  # the share of pixels off the background
def test_the_compact_convolutions_equal_the_plain_formula(shape, white, moving):
    still = frames(1, (1, *shape[1:]))
    obs = torch.tensor(np.where(np.random.rand(9, *shape) < moving, frames(9, shape), still))
    net = CompactQRDQN(*shape, 3, 5, white=white)
    given = obs if white == 255 else obs / 255
    net.set_background(given)
    x = obs.float()
    background = x.flatten(0, 1).median(0).values
    conv, features = net.patches.conv, []
    first = conv2d((x - background) / 64, conv.weight, conv.bias, stride=4).relu()
    net.head[0].register_forward_pre_hook(lambda _, inputs: features.append(inputs[0]))
    assert net(given)[0].shape == (9, 3, 5)
    ours, plain = features[0], net.convolutions(first).permute(0, 2, 3, 1).flatten(1)
    torch.testing.assert_close(ours, plain, atol=1e-4, rtol=0)
    weights = [*conv.parameters(), *net.convolutions.parameters()]
    gradients = [torch.autograd.grad(out.square().mean(), weights) for out in (ours, plain)]
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-4)


def test_only_the_foreground_is_computed_when_there_is_little(monkeypatch):
    net, obs = CompactQRDQN(4, 84, 84, 3), np.zeros((2, 4, 84, 84), np.uint8)
    obs[1, 2, 5, 83] = 200
    dense = net(obs.astype(np.float32))[0]
    with monkeypatch.context() as patch:
        patch.delattr("mylib.net.layers.frame_convolutions.conv2d")
        torch.testing.assert_close(net(obs)[0], dense)
    net.patches.background += 0.5  # which no byte equals
    torch.testing.assert_close(net(obs)[0], net(obs.astype(np.float32))[0])


def test_a_compact_layer_that_is_hooked_or_replaced_is_called():
    net, obs = CompactQRDQN(4, 84, 84, 3), np.zeros((2, 4, 84, 84), np.uint8)
    shapes = []
    with net.convolutions[0].register_forward_hook(lambda *call: shapes.append(call[2].shape)):
        net(obs)
    assert shapes == [(2, 32, 10, 10)]
    net.convolutions[1] = nn.Tanh()
    torch.testing.assert_close(net(obs)[0], net(obs.astype(np.float32))[0])


def test_the_compact_network_sees_every_pixel():
    obs = torch.tensor(frames(8), dtype=torch.float32, requires_grad=True)
    CompactQRDQN(4, 84, 84, 3)(obs)[0].sum().backward()
    assert obs.grad.abs().sum(0).all()


def test_a_noisy_layer_by_hand():
    layer = NoisyLinear(4, 1, noisy_std=3)
    assert layer.sigma_W.tolist() == [[1.5] * 4] and layer.mu_W.abs().max() <= 0.5
    values = dict(mu_W=[[1, 0, 0, 0]], mu_bias=[10], eps_p=[0, 1, 0, 0], eps_q=[2])
    layer.load_state_dict({key: torch.tensor(value) for key, value in values.items()}, strict=False)
    x = torch.tensor([[5.0, 7, 9, 9]])
    assert layer(x).item() == 5 + 1.5 * 2 * 7 + 10 + 1.5 * 2 and layer.eval()(x).item() == 15


def test_noise_is_the_signed_root_of_a_normal_number():
    layer = NoisyLinear(20_000, 1)
    before = layer.eps_p.clone()
    assert sample_noise(nn.Sequential(layer)) and not sample_noise(MLP(1, 1))
    normal = layer.eps_p * layer.eps_p.abs()
    assert torch.std_mean(normal) == pytest.approx((1, 0), abs=0.03) and not before.equal(
        layer.eps_p
    )


@pytest.mark.parametrize("kind", [C51, Rainbow, CompactC51])
def test_categorical_networks_give_probabilities(kind):
    probabilities, _ = kind(4, 36, 36, 3, 5)(frames(2, (4, 36, 36)))
    torch.testing.assert_close(probabilities.sum(2), torch.ones(2, 3))


def test_an_implicit_network_by_hand():
    net = ImplicitQuantileNetwork(Net(1), 1, num_cosines=2)
    for name, weight in net.named_parameters():
        nn.init.constant_(weight, name.endswith("weight"))
    (quantiles, taus), _ = net(np.array([[3.0]]), 50)
    expected = 3 * (torch.cos(torch.pi * taus) + torch.cos(2 * torch.pi * taus)).relu()
    torch.testing.assert_close(quantiles, expected[:, None])


def test_a_gaussian_actor_gives_its_networks_new_state():
    trunk = Recurrent(1, 3, 4)
    (mu, sigma), state = ActorProb(trunk, 2, max_action=0.1, preprocess_net_output_dim=4)(
        np.ones((5, 3))
    )
    assert state["cell"].shape == (5, 1, 128) and mu.abs().max() < 0.1 and sigma.eq(1).all()


@pytest.mark.parametrize("busy", [False, True])
def test_gains_equal_scaling_the_frames_mean_and_their_differences_from_it(busy):
    plain, ours = (CompactQRDQN(4, 24, 24, 2, 3, gains=gains) for gains in ((1, 1), (0.2, 2)))
    ours.load_state_dict({**plain.state_dict(), "patches.gains": ours.patches.gains})
    obs = frames(3, (4, 24, 24))
    obs[:, :, : 0 if busy else 20] = 0
    mean = obs.mean(1, keepdims=True)
    torch.testing.assert_close(ours(obs)[0], plain(0.2 * mean + 2 * (obs - mean))[0])


def test_a_recurrent_network_takes_its_actions_on_any_device():
    net = RecurrentQ(Net(3, 0, [4], device="meta"), 2, 8).to("meta")
    act, rew = torch.zeros(2, 5, dtype=torch.long, device="meta"), np.zeros((2, 5))
    assert net(np.zeros((10, 3)), act, rew, np.zeros((2, 5), bool), None).shape == (2, 5, 8)
