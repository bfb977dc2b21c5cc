"""Large batches, spaces and networks work at the cost that the job needs, or are refused at once."""

import json
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_maxent import SAC, SQL, ValueSAC
from sb3_maxent.networks import base_model
from sb3_maxent.networks.actors import categorical
from tests.saving.runs import run_python, short_pendulum, tiny_model
from tests.tasks import SpacesEnv, box

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="measures and caps memory as Linux does")


@pytest.mark.parametrize(
    ("algorithm", "networks"), [(SAC, {}), (SQL, dict(dueling=True)), (ValueSAC, {}), (SAC, dict(batch_norm=True))]
)
def test_many_discrete_actions_update_as_few_do(algorithm, networks, monkeypatch):
    def gradients():
        env, policy_kwargs = SpacesEnv(box(2), spaces.Discrete(5)), dict(net_arch=[8], **networks)
        model = tiny_model(env, algorithm, policy_kwargs=policy_kwargs).learn(17)
        return [weight.grad for network in model.policy.trained for weight in network.parameters()]

    few = gradients()
    monkeypatch.setattr(categorical, "MOST_JOINT_ACTIONS", 2)
    th.testing.assert_close(gradients(), few)


@pytest.mark.parametrize("space", [box(3), spaces.Discrete(4), spaces.Dict(a=box(1), b=spaces.MultiBinary(2))])
def test_chunks_give_what_one_batch_gives(space, monkeypatch):
    policy = "MultiInputPolicy" if isinstance(space, spaces.Dict) else "MlpPolicy"
    model = tiny_model(SpacesEnv(space, spaces.Discrete(3)), policy=policy)
    obs, actions = gym.vector.utils.batch_space(space, 7).sample(), np.arange(35).reshape(7, 5) % 3

    def results():
        greedy, _ = model.predict(obs, deterministic=True)
        shape = model.sample_actions(obs, 2).shape
        return greedy, model.q_values(obs, actions), model.log_prob(obs, actions), model.soft_value(obs), shape

    whole = results()
    monkeypatch.setattr(base_model, "NUMBERS_AT_ONCE", 800)
    th.testing.assert_close(results(), whole)


def test_a_single_observation_is_not_taken_for_a_batch(monkeypatch):
    monkeypatch.setattr(base_model, "NUMBERS_AT_ONCE", 1)
    model = tiny_model(short_pendulum())
    assert model.predict(np.zeros(3))[0].shape == (1,) and model.soft_value(np.zeros(3)).shape == ()


CAPPED = """
import json, resource, time
import numpy as np, psutil, torch._dynamo
from gymnasium import spaces
from sb3_maxent import *
from tests.tasks import SpacesEnv, box

def capped(megabytes):
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + megabytes * 2**20, -1))

def make(algorithm=SQL, actions=box(2), policy="MlpPolicy", **kwargs):
    return algorithm(policy, SpacesEnv(box(3), actions), buffer_size=20, device="cpu", **kwargs)
"""
HUGE = {
    "n_critics": "policy_kwargs=dict(n_critics=10**6)",
    "layer size in net_arch": "policy_kwargs=dict(net_arch=[10**7])",
    "layers in net_arch": "policy_kwargs=dict(net_arch=[8] * 10**6)",
    "hidden weights": "policy_kwargs=dict(net_arch=[50_000] * 2)",
    "n_atoms": "SAC, reward_scale='auto', policy_kwargs=dict(n_atoms=10**8)",
    "n_components": "SAC, policy='GMMPolicy', policy_kwargs=dict(n_components=10**8)",
    "n_couplings": "SAC, policy='LatentSpacePolicy', policy_kwargs=dict(n_couplings=10**6)",
    "n_particles": "n_particles=10**6",
    "n_value_samples": "n_value_samples=10**9",
    "batch_size": "batch_size=10**9",
    "n_steps": "n_steps=10**9",
    "n_skills": "DIAYN, n_skills=10**9",
    "action space": "actions=spaces.Discrete(10**9)",
}


@on_linux
def test_sizes_past_the_limits_are_refused_within_a_second():
    script = f"""
capped(500)
for arguments in {list(HUGE.values())}:
    start = time.process_time()
    try:
        eval(f"make({{arguments}})")
    except ValueError as error:
        print(json.dumps([str(error), time.process_time() - start]))
"""
    for name, line in zip(HUGE, run_python("-c", CAPPED + script).splitlines(), strict=True):
        message, seconds = json.loads(line)
        assert name in message and seconds < 1


@on_linux
@pytest.mark.slow
def test_many_observations_and_many_actions_fit_in_500_megabytes():
    script = """
obs, model = np.zeros((100_000, 3), np.float32), make()
discrete = make(SAC, spaces.Discrete(20_000), policy_kwargs=dict(net_arch=[8]))
discrete.learn(10)
capped(500)
discrete.train(1, 256)
print(len(model.predict(obs)[0]), len(model.predict(obs, deterministic=True)[0]), len(model.soft_value(obs, 2)))
print(len(model.q_values(obs, obs[:, :2])), len(model.sample_actions(obs[:20_000], 2)), len(discrete.predict(obs[:5000])[0]))
"""
    assert run_python("-c", CAPPED + script).split() == ["100000"] * 4 + ["20000", "5000"]
