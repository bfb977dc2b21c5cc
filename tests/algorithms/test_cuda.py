"""What must hold on a GPU."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_maxent import SAC, SQL
from sb3_maxent.learning.batch import Scalars
from tests.algorithms.test_matrix import LEARNERS, OBSERVATIONS, check_inspection
from tests.oracles.fitting import learn
from tests.tasks import SpacesEnv, TwoStates, box

pytestmark = pytest.mark.skipif(not th.cuda.is_available(), reason="needs a CUDA device")


def on_gpu(learner, observations="vector", **extra):
    algorithm, policy, action_space, kwargs, policy_kwargs = LEARNERS[learner]
    observation_space, usual_policy, extractor_kwargs = OBSERVATIONS[observations]
    env, policy_kwargs = SpacesEnv(observation_space, action_space), {**policy_kwargs, **extractor_kwargs}
    return algorithm(
        policy or usual_policy, env, 1e-3, 50, 5, 16, device="cuda", policy_kwargs=policy_kwargs, **kwargs, **extra
    )


@pytest.mark.parametrize("precision", ["float32", "bf16"])
@pytest.mark.parametrize("learner", LEARNERS)
def test_trains_and_moves_between_devices(learner, precision, tmp_path):
    model = on_gpu(learner, "dict", precision=precision).learn(12)
    env = SpacesEnv(OBSERVATIONS["dict"][0], model.action_space)
    obs, _ = env.reset(seed=0)
    check_inspection(model, obs)
    for device in ("cpu", "cuda"):
        actions = model.sample_actions(obs, 3)
        expected = model.q_values(obs, actions)
        model.save(tmp_path / "model")
        model.save_checkpoint(tmp_path / device)
        assert type(model).load(tmp_path / "model", device=device).q_values(obs, actions) == pytest.approx(expected, abs=0.02)
        model = type(model).load_checkpoint(tmp_path / device, env=env, device=device).learn(4, reset_num_timesteps=False)
        assert model.policy.device.type == device


@pytest.mark.parametrize("learner", LEARNERS)
def test_an_update_never_waits_for_the_gpu(learner):
    model = on_gpu(learner).learn(12)
    update, scalars = model._learner(), Scalars(1.0, model.tau, model.target_entropy)
    batches = {step: source.draw(16) for step, source in model._make_sources().items()}
    model.policy.set_training_mode(True)
    th.cuda.set_sync_debug_mode("error")
    try:
        history = [update.update(batches, scalars, update.phase(number)).metrics for number in (1, 2, 3)]
    finally:
        th.cuda.set_sync_debug_mode("default")
    assert all(value.is_cuda for stats in history for value in stats.values())


@pytest.mark.parametrize("algorithm", [SQL, SAC])
def test_reaches_the_soft_fixed_point(algorithm):
    model = learn(algorithm, TwoStates(spaces.Discrete(2)), 1000, gamma=0.9, ent_coef=1.0, tau=0.3, device="cuda")
    assert model.soft_value(TwoStates.OBSERVATIONS) == pytest.approx([16.754785, 17.274991], abs=0.02)


def test_inspection_leaves_the_gpus_generator_alone():
    model = SAC("MlpPolicy", SpacesEnv(box(3), box(1)), buffer_size=1, device="cuda")
    before = th.cuda.get_rng_state()
    first, second = (model.sample_actions(np.zeros(3, np.float32), 4) for _ in range(2))
    assert th.equal(before, th.cuda.get_rng_state()) and (first != second).all()
