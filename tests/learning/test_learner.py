"""Which steps an update takes, on which states, and which weights they move."""

import pytest
import torch as th

from sb3_maxent import SAC, SQL, ValueSAC
from sb3_maxent.functional.stein import adaptive_rbf_kernel
from sb3_maxent.learning.batch import Batch
from tests.algorithms.small_models import IMAGES, both, tiny
from tests.oracles.fitting import take_step
from tests.tasks import SpacesEnv, box


@pytest.mark.parametrize("algorithm", [SQL, SAC, ValueSAC])
def test_target_update_interval_counts_across_calls(algorithm):
    model, targets = tiny(algorithm, target_update_interval=4, tau=1.0).learn(10), []
    for _ in range(8):
        model.train(gradient_steps=1, batch_size=8)
        targets.append(model.policy.target_updater.target.parameters_to_vector())
    assert [(targets[index] != targets[index - 1]).any() for index in range(1, 8)] == [0, 0, 1, 0, 0, 0, 1]
    assert (targets[-1] == getattr(model, "value_net", model.critic).parameters_to_vector()).all()


@pytest.mark.parametrize(("algorithm", "expected"), [(SAC, [2, 7, 2]), (ValueSAC, [2, 7, 7, 2])])
def test_policy_delay_holds_back_only_the_actor_and_the_temperature(algorithm, expected):
    model = tiny(algorithm, policy_delay=3, ent_coef="auto").learn(17)
    assert [next(iter(optimizer.state.values()))["step"] for optimizer in model._optimizers()] == expected


@pytest.mark.parametrize(("value_estimator", "n_weighed"), [("sampler", 7), ("auto", 20)])
def test_sql_logs_its_sampler_and_uses_the_given_kernel(value_estimator, n_weighed):
    shapes = []

    def kernel(fixed, updated):
        shapes.append((fixed.shape, updated.shape))
        return adaptive_rbf_kernel(fixed, updated)

    settings = dict(kernel=kernel, n_particles=10, update_ratio=0.3, sampler_batch_size=5, ent_coef="auto_1")
    model = tiny(SQL, value_estimator=value_estimator, **settings)
    logged = model.learn(11).logger.name_to_value
    assert shapes == [((5, 7, 1), (5, 3, 1))]
    assert all(logged[f"train/{name}"] > 0 for name in ("entropy", "bandwidth", "particle_spread"))
    assert 1 <= logged["train/effective_sample_size"] <= n_weighed
    assert ("train/sampler_kl" in logged) == (value_estimator == "auto")


@both
def test_the_critic_alone_trains_a_shared_encoder_and_particles_share_its_work(algorithm):
    model = tiny(algorithm, SpacesEnv(IMAGES, box(2)), "CnnPolicy", {"share_features_extractor": True}).learn(10)
    encoder, batch_sizes = model.critic.features_extractor, []
    encoder.register_forward_hook(lambda module, inputs, outputs: batch_sizes.append(len(outputs)))
    assert encoder is model.actor.features_extractor

    batch = model._make_sources()["critic"].draw(8)

    def encoder_changes(update):
        before = encoder.linear[0].bias.clone()
        update()
        return not th.equal(before, encoder.linear[0].bias)

    assert encoder_changes(lambda: take_step(model, "critic", batch))
    assert not encoder_changes(lambda: take_step(model, "actor", batch))
    assert batch_sizes == [8, 8, 8]


def test_the_sampler_sees_relabelled_goals_too():
    """Hindsight replay puts them after the real ones, which are a fifth of a batch."""
    model = tiny(SQL, sampler_batch_size=4).learn(11)
    seen = []
    model.policy.features_for_actor_loss = lambda obs: (seen.append(obs[:, 0].tolist()), (obs, obs))[1]
    take_step(model, "actor", Batch(th.arange(20.0).unsqueeze(1).expand(-1, 3)))
    assert seen == [[0, 5, 10, 15]]


def test_the_target_follows_batch_statistics_after_a_move():
    model = tiny(SAC, reward_scale="auto", policy_kwargs={"batch_norm": True})
    model.policy.to(th.float64).to(th.float32)  # replaces the buffers, as a move to a GPU does
    model.learn(15)
    assert th.equal(model.critic_target.qf0[0].running_var, model.critic.qf0[0].running_var)
