"""FlashSAC's networks: residual blocks, the final RMSNorm and a normalized actor."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.utils import update_learning_rate
from torch import nn

from sb3_maxent import CQL, SAC, SQL, compose
from sb3_maxent.learning.batch import Batch
from sb3_maxent.networks.actors import GaussianActor, MixtureActor
from sb3_maxent.networks.mlp import OnDemandBatchNorm, ResidualBlock, make_mlp
from tests.compiling.twins import slow_unless
from tests.oracles.fitting import take_step
from tests.saving.runs import logs, tiny_model
from tests.tasks import SpacesEnv, box, gaussian

FLASH = dict(residual=True, batch_norm=True, weight_projection=True, normalize_actor=True)
HYBRID = spaces.Tuple([spaces.Discrete(2), box(1)])


def flash(algorithm=SAC, env=None, policy_kwargs=(), **kwargs):
    return tiny_model(env, algorithm, policy_kwargs={"net_arch": [4], **FLASH, **dict(policy_kwargs)}, **kwargs)


def layers(network, kind):
    return [layer for layer in network.modules() if isinstance(layer, kind)]


def test_a_residual_network_computes_its_formula():
    network, features, actions = make_mlp(3, 2, [4, 4], residual=True), th.randn(5, 2), th.randn(5, 6, 1)
    embed, *inner, head = layers(network, nn.Linear)
    assert [layer.out_features for layer in inner] == [16, 4, 16, 4]
    hidden = embed(th.cat([features[:, None].expand(-1, 6, -1), actions], dim=2))
    for widen, narrow in zip(inner[::2], inner[1::2], strict=True):
        hidden = hidden + narrow(widen(hidden).relu()).relu()
    expected = head(hidden / hidden.square().mean(-1, keepdim=True).sqrt())
    th.testing.assert_close(network(features, actions), expected, atol=1e-4, rtol=0)
    th.testing.assert_close(th.jit.script(network)(features, actions), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("algorithm", "action_space"), [(SAC, box(2)), (SQL, box(2)), (SAC, HYBRID)])
def test_weights_and_gains_keep_their_lengths(algorithm, action_space):
    model = flash(algorithm, SpacesEnv(box(3), action_space), learning_rate=0.1).learn(24)
    for network in (model.actor, model.critic):
        blocks = layers(network, ResidualBlock)
        assert len(blocks) == (1 if network is model.actor and action_space is not HYBRID else 2)
        for block in blocks:
            assert all(th.allclose(layer.weight.norm(dim=1), th.tensor(1.0)) for layer in layers(block, nn.Linear))
        for norm in layers(network, nn.RMSNorm | OnDemandBatchNorm):
            assert th.cat([*norm.parameters()]).square().sum().item() == pytest.approx(len(norm.weight))
            assert norm.weight.std() > 0


@pytest.mark.parametrize("cloning", [False, True])
def test_the_actors_statistics_move_only_in_its_own_step(cloning):
    model = flash(CQL, dataset=logs(), policy_delay=3, bc_updates=7 * cloning, n_action_samples=1).learn_offline(7)
    model.predict(np.zeros((5, 3)))
    norms = layers(model.actor, OnDemandBatchNorm)
    assert [(norm.num_batches_tracked.item(), norm.training) for norm in norms] == [(2, False)] * 3
    assert {norm.num_batches_tracked.item() for norm in layers(model.critic, OnDemandBatchNorm)} == {7}


@pytest.mark.parametrize("seed", slow_unless([0, 1, 2], quick=[0]))
@pytest.mark.parametrize("algorithm", slow_unless([SAC, SQL], quick=[SAC]))
def test_the_policy_that_acts_is_the_gaussian_that_is_due(algorithm, seed):
    """It acts with running statistics, and was trained with each batch's. The states lie far from zero."""
    raw_states = dict(net_arch=[16], normalize_observations=False)  # The Q below reads them as its features.
    model = flash(algorithm, SpacesEnv(box(1, 20), box(1)), raw_states, ent_coef=1.0, seed=seed)
    model.critic.outputs = lambda states, actions: gaussian(0.1 * (states[:, None] - 10), 0.2)(actions)[None, ..., None]
    for step in range(600):
        update_learning_rate(model.actor.optimizer, 0.005 * (1 - step / 600))
        take_step(model, "actor", Batch(7 + 6 * th.rand(128, 1)))
    for state in (8, 11.5):
        actions = model.sample_actions(np.float32([state]), 5000)
        assert (actions.mean(), actions.std()) == pytest.approx((0.1 * (state - 10), 0.2), abs=0.03)


@pytest.mark.parametrize("action_space", [box(1), HYBRID], ids=["cloning", "hybrid"])
def test_further_passes_of_an_update_use_the_statistics_of_acting(action_space):
    """The logged rows of a batch, or its states with uniform choices, are not what the actor will meet."""

    def make_env():
        return SpacesEnv(box(2), action_space)

    model = flash(SAC, make_env(), dataset=logs(make_env), bc_weight=1).learn(20)
    assert {norm.num_batches_tracked.item() for norm in layers(model.actor, OnDemandBatchNorm)} == {model._n_updates}


def test_the_parents_of_a_composition_may_have_them():
    composed = compose([flash(SQL).learn(20), flash(SAC, policy_kwargs=dict(actor_class=MixtureActor)).learn(20)], None, 2)
    assert layers(composed.actor, ResidualBlock)
    assert np.isfinite(composed.sample_actions(np.zeros(3), 5)).all()


class OwnLayers(GaussianActor):
    def _build_trunk(self):
        self.latent_pi = make_mlp(self.features_dim, None, [4])
        return 4


@pytest.mark.parametrize(
    ("algorithm", "action_space", "policy_kwargs", "message"),
    [
        (SAC, box(1), dict(net_arch=[4, 8]), "blocks of one width"),
        (SAC, box(1), dict(net_arch=[]), "blocks of one width"),
        (SAC, box(1), dict(net_arch=[10_000] * 2), "hidden weights, and the limit"),
        (SAC, box(1), dict(batch_norm=False, weight_projection=False), "Turn on one of"),
        (SAC, box(1), dict(actor_class=OwnLayers), "OwnLayers would ignore residual"),
        (SQL, spaces.Discrete(2), {}, "no effect on the softmax"),
    ],
)
def test_refusals(algorithm, action_space, policy_kwargs, message):
    with pytest.raises(ValueError, match=message):
        flash(algorithm, SpacesEnv(box(1), action_space), policy_kwargs)


@pytest.mark.parametrize(("algorithm", "size"), [(SAC, "batch_size"), (SQL, "batch_size"), (SQL, "sampler_batch_size")])
def test_a_normalized_actor_learns_from_two_states_and_says_why_not_from_one(algorithm, size):
    assert flash(algorithm, **{size: 2}).learn(24)._n_updates > 0
    with pytest.raises(ValueError, match=f"batch_norm .* {size}"):
        flash(algorithm, **{size: 1}).learn(24)
