"""However a model travels, and whichever env it meets, it acts as it was trained or refuses."""

import io
import tempfile
from functools import cache

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_maxent import CQL, SAC, SQL
from sb3_maxent.datasets import record

OBSERVATIONS = np.float32([80, 0] + np.random.default_rng(0).normal(size=(8, 2)) * [2, 0.5])


class Tape(gym.Env):
    """Shows the same readings in every episode, and pays for following the first."""

    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (2,)), gym.spaces.Box(-1, 1, (1,))

    def __init__(self, offset=0.0):
        self.offset = np.float32(offset)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return OBSERVATIONS[0] + self.offset, {}

    def step(self, action):
        reward = -abs(float(action[0]) - (OBSERVATIONS[self.t, 0] - 80) / 4)
        self.t += 1
        return OBSERVATIONS[self.t % 8] + self.offset, reward, False, self.t == 8, {}


def plain(offset=0.0):
    return DummyVecEnv([lambda: Monitor(Tape(offset))])


def used_elsewhere():
    env = VecNormalize(plain(offset=5))
    env.reset()
    for _ in range(400):
        env.step(np.zeros((1, 1)))
    env.venv.envs[0].unwrapped.offset = np.float32(0)
    return env


ENVS = {
    "plain": plain,
    "new": lambda: VecNormalize(plain()),
    "clipping": lambda: VecNormalize(plain(), clip_obs=0.5),
    "rewards": lambda: VecNormalize(plain(), norm_obs=False),
    "used": used_elsewhere,
}
DATA = record(Tape(), lambda obs: np.clip((obs[:1] - 80) / 4, -1, 1), n_steps=320)
# Algorithm, env, and normalize_observations.
KINDS = {
    "default": (SQL, "plain", None),
    "raw": (SAC, "plain", None),
    "wrapped": (SAC, "new", None),
    "both": (SQL, "new", True),
    "offline": (CQL, None, True),
    "rewards": (SAC, "rewards", None),
    "raw offline": (CQL, None, None),
}


def build(kind, env):
    algorithm, trained_in, standardizes = KINDS[kind]
    policy_kwargs = {"net_arch": [8], "layer_norm": False} | ({"normalize_observations": True} if standardizes else {})
    own = dict(learning_starts=300) if trained_in else dict(dataset=DATA, bc_updates=20)
    options = dict(
        buffer_size=400, batch_size=16, learning_rate=0.003, train_freq=1, policy_delay=1, compile=False, seed=0, device="cpu"
    )
    return algorithm("MlpPolicy", env, policy_kwargs=policy_kwargs, **options, **own)


@cache
def trained(kind):
    env = KINDS[kind][1]
    model = build(kind, ENVS[env]()).learn(320) if env else build(kind, None).learn_offline(20)
    model.gradient_steps = 0
    return model


def zipped(model):
    model.save(file := io.BytesIO())
    return file


def recorded(model, env):
    return record(env, model, n_episodes=1, deterministic=True)["actions"].ravel()


def evaluated(model, env):
    actions = []
    was_training, env.training = getattr(env, "training", False), False
    try:
        evaluate_policy(model, env, 1, callback=lambda step, _: actions.append(step["actions"].item()))
    finally:
        env.training = was_training
    return np.array(actions)


def exported(model):
    onnxruntime = pytest.importorskip("onnxruntime")
    with tempfile.TemporaryDirectory() as folder:
        session = onnxruntime.InferenceSession(model.export_onnx(f"{folder}/policy"))
    return session.run(None, {"observation": OBSERVATIONS})[0].ravel()


def travel(model, kind, route, env):
    """The model at the end of the route, and the actions that the route itself has shown, if any."""
    data = {} if KINDS[kind][1] else {"dataset": DATA}
    if route == "load":
        return type(model).load(zipped(model), env, device="cpu", **data), None
    if route == "checkpoint":
        if model.get_env() is None:
            model.set_env(plain())
        with tempfile.TemporaryDirectory() as folder:
            model.save_checkpoint(folder)
            return type(model).load_checkpoint(folder, env, device="cpu", replay=False, **data), None
    env = env or model.get_env() or plain()
    if route == "set_env":
        model.set_env(env)
    elif route == "set_parameters":
        file, model = zipped(model), build(kind, env)
        model.set_parameters(file)
        model.gradient_steps = 0
    elif route == "online" and model.get_env():
        model.learn(1, reset_num_timesteps=False)
    show = {"record": recorded, "evaluate": evaluated, "onnx": lambda model, _: exported(model)}.get(route)
    return model, show and show(model, env)


ROUTES = st.sampled_from(["load", "checkpoint", "set_env", "set_parameters", "online", "record", "evaluate"])


@pytest.mark.filterwarnings("ignore:.*(replay buffer|new episode)")
@pytest.mark.parametrize("kind", KINDS)
@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(st.lists(st.tuples(ROUTES, st.sampled_from([None, *ENVS])), min_size=1, max_size=5))
@example([("load", "plain"), ("online", None), ("checkpoint", None), ("load", "new"), ("online", None), ("onnx", None)])
def test_any_sequence_of_routes_keeps_the_actions_or_is_refused(kind, routes):
    model = trained(kind)
    expected = recorded(model, plain())
    model, _ = travel(model, kind, "load", model.get_env() and ENVS[KINDS[kind][1]]())
    for route, env in routes:
        try:
            model, shown = travel(model, kind, route, env and ENVS[env]())
        except ValueError as error:
            may_refuse = env not in (None, "plain") or route == "evaluate"
            assert may_refuse and "VecNormalize" in str(error), error
            shown = None
        actions = recorded(model, plain())
        # A step of training counts two more observations, which may tip SQL's choice between two actions of equal value.
        gaps = np.abs(actions - expected)
        assert np.median(gaps) < 0.02 if route == "online" else gaps.max() < 1e-5
        assert shown is None or shown == pytest.approx(expected, abs=1e-4)
        expected = actions


@pytest.mark.parametrize("kind", KINDS)
def test_these_models_would_show_a_mistake_in_units(kind):
    model = trained(kind)
    inputs = [(OBSERVATIONS - OBSERVATIONS.mean(0)) / OBSERVATIONS.std(0), OBSERVATIONS]
    first, second = (model.predict(obs, deterministic=True)[0] for obs in inputs)
    assert np.abs(first - second).max() > 0.1
