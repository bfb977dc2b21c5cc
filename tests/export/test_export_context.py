"""Graphs with a state, action masks or structured actions play whole episodes as ``predict`` does."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent import SAC, SQL
from sb3_maxent.export import writing
from sb3_maxent.networks.context import initial_state, restarted
from tests.export.test_export import IMAGE, LOPSIDED, MATRIX, VECTOR, no_unused_constants, onnxruntime, shaken  # noqa: F401
from tests.masked_task import MaskedEnv

STATE = ["h", "c", "previous_action"]
BOTH_STATES = [*STATE, "critic_h", "critic_c"]
HYBRID = spaces.Dict(arm=LOPSIDED, grip=spaces.Discrete(3, start=-1))
NESTED = spaces.Dict(
    arm=spaces.Tuple([MATRIX, spaces.MultiBinary((1, 2)), spaces.Box(2, 3, ())]), tool=spaces.Discrete(3, start=5)
)
PRIVILEGED = spaces.Dict(sensors=VECTOR, simulator=VECTOR)
WITH_MASK = spaces.Dict(action_mask=spaces.MultiBinary(3), sensors=VECTOR)
MEMORY = dict(lstm_hidden_size=5)


def make(algorithm, policy, observation_space, action_space, masked=False, normalize=None, policy_kwargs=(), **kwargs):
    env = make_vec_env(lambda: MaskedEnv(observation_space, action_space, masked), seed=0)
    env = env if normalize is None else VecNormalize(env, **normalize)
    sizes = dict(learning_starts=12, batch_size=4, buffer_size=50, policy_kwargs=dict(policy_kwargs, net_arch=[16]))
    return algorithm(policy, env, action_masking=masked, seed=0, device="cpu", **sizes, **kwargs)


def named_parts(action, name="action"):
    if not isinstance(action, dict | tuple):
        return {name: action}
    members = action.items() if isinstance(action, dict) else enumerate(action)
    return {path: part for key, member in members for path, part in named_parts(member, f"{name}.{key}").items()}


def assert_plays_like(session, model, env, n_steps=16):
    """Each side carries its own state. The env fails the test at a forbidden action."""
    inputs, outputs = ([port.name for port in ports] for ports in (session.get_inputs(), session.get_outputs()))
    zeros = initial_state(model.policy, env.num_envs, model.policy.asks_critic) if model.policy.is_recurrent else ()
    obs, dones, state, own_state, seen = env.reset(), np.ones(env.num_envs, bool), None, zeros, set()
    for _ in range(n_steps):
        masks = np.stack(env.env_method("action_masks")) if model.action_masking else None
        normalized = obs if model._normalizer is None else model._normalizer.normalize_obs(obs)
        actions, state = model.predict(normalized, state, dones, deterministic=True, action_masks=masks)

        feed = {"action_mask": masks, **(obs if isinstance(obs, dict) else {"observation": obs})}
        feed |= zip(inputs[len(inputs) - len(zeros) :], restarted(own_state, dones), strict=True)
        results = session.run(None, {name: feed[name] for name in inputs})
        n_parts = len(results) - len(zeros)
        for name, result in zip(outputs[:n_parts], results, strict=False):
            expected = np.stack([named_parts(action)[name] for action in actions])
            np.testing.assert_allclose(result, expected, rtol=0, atol=1e-4, strict=True)
        for own_part, part in zip(own_state := results[n_parts:], state or (), strict=True):
            np.testing.assert_allclose(own_part, part, rtol=0, atol=1e-4, strict=True)
        assert n_parts == len(named_parts(actions[0]))
        seen.add(repr(actions))
        obs, _, dones, _ = env.step(actions)
    assert len(seen) > 1


def names(observations, actions, state=()):
    return [*observations, *(f"state.{part}" for part in state)], [*actions, *(f"next_state.{part}" for part in state)]


MASKED, ARM_AND_GRIP = ["observation", "action_mask"], ["action.grip", "action.arm"]
CASES = {
    "gaussian, critic-only key": (
        (SAC, "MultiInputLstmPolicy", PRIVILEGED, HYBRID, True, {}, dict(critic_only_keys=["simulator"])),
        names(["sensors", "action_mask"], ARM_AND_GRIP, STATE),
    ),
    "particles, all features": (
        (SQL, "MlpLstmPolicy", VECTOR, HYBRID, True, {}, dict(n_lstm_layers=2)),
        names(MASKED, ARM_AND_GRIP, BOTH_STATES),
    ),
    "mixture, shared encoder, nested": (
        (SAC, "GMMPolicy", VECTOR, NESTED, True, None, dict(MEMORY, share_features_extractor=True)),
        names(MASKED, ["action.arm.1", "action.tool", "action.arm.0", "action.arm.2"], STATE),
    ),
    "flow, boxes alone": (
        (SAC, "LatentSpacePolicy", VECTOR, spaces.Tuple([LOPSIDED, MATRIX])),
        names(["observation"], ["action.0", "action.1"]),
    ),
    "implicit, mask in the observation": (
        (SQL, "MultiInputLstmPolicy", WITH_MASK, HYBRID, True, dict(norm_obs_keys=["sensors"])),
        names(["action_mask", "sensors"], ARM_AND_GRIP, BOTH_STATES),
    ),
    "categorical, masks alone, factored": (
        (SAC, "MlpPolicy", VECTOR, spaces.MultiDiscrete([7, 7, 7]), True),
        names(MASKED, ["action"]),
    ),
    "boltzmann, dueling, choices alone": (
        (SQL, "MlpLstmPolicy", VECTOR, spaces.Tuple([spaces.Discrete(3), spaces.Discrete(2)]), True, None, dict(dueling=True)),
        names(MASKED, ["action.0", "action.1"], STATE),
    ),
    "gaussian, memory alone, image": ((SAC, "CnnLstmPolicy", IMAGE, MATRIX), names(["observation"], ["action"], STATE)),
}


# One case is quick, so that make test-oldest exports an LSTM too.
@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=pytest.mark.slow if index else ()) for index, case in enumerate(CASES)]
)
def test_the_graph_plays_episodes_like_predict(case, tmp_path):
    arguments, expected_names = CASES[case]
    model = shaken(make(*arguments, **(dict(value_estimator="sampler") if "implicit" in case else {})))
    model.save(tmp_path / "model")
    session = onnxruntime.InferenceSession(type(model).load(tmp_path / "model").export_onnx(tmp_path / "policy"))
    ports = session.get_inputs(), session.get_outputs()
    assert tuple([port.name for port in side] for side in ports) == expected_names
    assert all(port.shape.count("batch") == 1 for side in ports for port in side)
    for n_envs in (1, 5):
        assert_plays_like(session, model, make_vec_env(lambda: MaskedEnv(*arguments[2:4], model.action_masking), n_envs, 1))


@pytest.mark.slow
def test_a_wrong_state_is_refused_although_the_actions_are_right(tmp_path, monkeypatch):
    trace = writing._trace

    def swap_h_and_c(policy, inputs, outputs, device):
        action, h, c, previous_action = outputs
        return trace(policy, inputs, [action, c, h, previous_action], device)

    monkeypatch.setattr(writing, "_trace", swap_h_and_c)
    with pytest.raises(ValueError, match="does not act like the model"):
        SAC("MlpLstmPolicy", gym.make("Pendulum-v1"), buffer_size=50).export_onnx(tmp_path / "policy")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_exporting_an_lstm_leaves_training_alone(tmp_path):
    class Export(BaseCallback):
        def _on_step(self):
            if self.num_timesteps == 14:
                self.model.export_onnx(tmp_path / "policy")
            return True

    def weights(callback):
        return make(SQL, "MlpLstmPolicy", VECTOR, HYBRID, True, {}).learn(17, callback).policy.parameters_to_vector()

    np.testing.assert_array_equal(weights(Export()), weights(None))
