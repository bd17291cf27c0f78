import numpy as np
import pytest
import torch
import zoo

from mylib.data import Batch
from mylib.trainer.snapshot import Snapshot


@pytest.mark.parametrize("name", ["dqn", "icm-policy"])
def test_a_snapshot_keeps_its_weights_and_follows_the_policys_eps(name):
    np.random.seed(0)
    snapshot = Snapshot(policy := zoo.SPECIMENS[name]())
    batch = Batch(obs=np.zeros((50, 2), np.float32))
    for eps, different_actions in ((1.0, 3), (0.0, 1)):
        policy.set_eps(eps)
        with snapshot.acting() as twin, torch.no_grad():
            wanted = policy(batch).logits
            for weight in policy.parameters():
                weight += 1
            assert torch.equal((result := twin(batch)).logits, wanted)
            assert len(set(twin.exploration_noise(result.act, batch))) == different_actions
