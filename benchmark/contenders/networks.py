"""The networks that a user's own script would define."""

import torch
from torch import nn
from work import ACTIONS, QUANTILES


class OwnQRDQN(nn.Module):
    """The Nature network as a user would write it, which no library can tune."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(4, 32, 8, 4), nn.ReLU(inplace=True)),
            *(nn.Conv2d(32, 64, 4, 2), nn.ReLU(inplace=True)),
            *(nn.Conv2d(64, 64, 3), nn.ReLU(inplace=True), nn.Flatten()),
            *(nn.Linear(3136, 512), nn.ReLU(inplace=True), nn.Linear(512, ACTIONS * QUANTILES)),
        )

    def forward(self, obs, state=None, info=None):
        out = self.layers(torch.as_tensor(obs, dtype=torch.float32))
        return out.view(-1, ACTIONS, QUANTILES), state


class Worthless(nn.Module):
    """Values every action at 0, so that drawing a batch can be timed without a network."""

    def __init__(self) -> None:
        super().__init__()
        self.values = nn.Parameter(torch.zeros(ACTIONS))

    def forward(self, obs, state=None, info=None):
        return self.values.expand(len(obs), -1), state
