"""What must hold on a GPU."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env

from sb3_maxent import SAC, SQL
from sb3_maxent.learning.batch import Scalars
from tests.algorithms.test_matrix import LEARNERS, OBSERVATIONS, check_inspection
from tests.export import test_export_context as exporting
from tests.oracles.fitting import learn
from tests.saving import scenarios
from tests.saving.runs import TINY, tiny_model, weights
from tests.saving.test_exact_resume import write_checkpoint
from tests.tasks import SpacesEnv, TwoStates, box

pytestmark = pytest.mark.cuda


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
    update, scalars = model.assemble_learner(), Scalars(1.0, model.tau, model.target_entropy)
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


@pytest.fixture
def deterministic_gpu(monkeypatch):
    monkeypatch.setitem(TINY, "device", "cuda")
    th.use_deterministic_algorithms(True)
    yield
    th.use_deterministic_algorithms(False)


@pytest.mark.parametrize("name", scenarios.SCENARIOS)
def test_a_resume_is_exact_with_deterministic_kernels(name, deterministic_gpu, tmp_path):
    write_checkpoint(name, tmp_path / name)
    unbroken = scenarios.build(name).learn(scenarios.N_BEFORE + scenarios.N_AFTER)
    unbroken.env.close()
    assert unbroken.device.type == "cuda" and scenarios.finish(tmp_path / name) == weights(unbroken)


@pytest.mark.parametrize("case", ["gaussian, critic-only key", "gaussian, memory alone, image"])
def test_an_lstm_and_convolutions_are_exported(case, tmp_path):
    arguments, _ = exporting.CASES[case]
    model = exporting.shaken(exporting.make(*arguments))
    model.save(tmp_path / "model")
    path = SAC.load(tmp_path / "model", device="cuda").export_onnx(tmp_path / "policy")
    env = make_vec_env(lambda: exporting.MaskedEnv(*arguments[2:4], model.action_masking), 5, 1)
    exporting.assert_plays_like(exporting.onnxruntime.InferenceSession(path), model, env)


def test_a_hook_may_log_a_tensor_that_is_on_the_cpu():
    class LoggingSAC(SAC):
        def _actor_loss(self, obs, ent_coef, stats):
            stats["constant"] = th.tensor(3.0)
            return super()._actor_loss(obs, ent_coef, stats)

    assert tiny_model(algorithm=LoggingSAC, device="cuda").learn(20).logger.name_to_value["train/constant"] == 3


def test_inspection_leaves_the_gpus_generator_alone():
    model = SAC("MlpPolicy", SpacesEnv(box(3), box(1)), buffer_size=1, device="cuda")
    before = th.cuda.get_rng_state()
    first, second = (model.sample_actions(np.zeros(3, np.float32), 4) for _ in range(2))
    assert th.equal(before, th.cuda.get_rng_state()) and (first != second).all()
