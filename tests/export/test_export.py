import sys

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecNormalize
from torch._export.passes import lift_constants_pass

from sb3_maxent import DIAYN, SAC, SQL, HierarchicalSAC, ValueSAC, compose
from tests.tasks import SpacesEnv, box

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

VECTOR = box(3, 2.0)
LOPSIDED = spaces.Box(np.float32([-1, 10]), np.float32([4, 12]))
# A matrix, in which one entry cannot move.
MATRIX = spaces.Box(np.array([[-1, 0.5], [0, -30]]), np.array([[1, 0.5], [7, 30]]), dtype=np.float64)
IMAGE = spaces.Box(0, 255, (36, 38, 3), np.uint8)
# The first entry hardly varies, so normalizing magnifies any rounding before it.
FAR_FROM_ZERO = spaces.Box(np.array([500, -40]), np.array([500.01, 0]), dtype=np.float64)
EVERY_KIND = spaces.Dict(
    {
        "action": spaces.Discrete(4, start=-2),
        "add": spaces.MultiDiscrete([2, 3], start=[1, 5]),
        "arm/switches": spaces.MultiBinary((2, 2)),
        "scalar": spaces.Box(-1, 1, ()),
        "sensor": FAR_FROM_ZERO,
    }
)
XQC = dict(batch_norm=True, weight_projection=True, n_atoms=11)
FLASH = dict(XQC, residual=True, normalize_actor=True)


@pytest.fixture(autouse=True)
def no_unused_constants(monkeypatch):
    """Later versions of PyTorch drop a tensor that a graph makes and never uses, but 2.8 and 2.9 raise ``StopIteration``."""
    find_unused = getattr(lift_constants_pass, "_unused_constant", None)

    def refuse_unused(node):
        assert all(user.users for user in node.users), f"{node} is never used"
        return find_unused(node)

    monkeypatch.setattr(lift_constants_pass, "_unused_constant", refuse_unused, raising=False)


def make(algorithm, policy, observation_space=VECTOR, action_space=LOPSIDED, normalize=None, policy_kwargs=(), **kwargs):
    env = make_vec_env(lambda: SpacesEnv(observation_space, action_space), seed=0)
    env = env if normalize is None else VecNormalize(env, **normalize)
    sizes = dict(learning_starts=10, batch_size=4, buffer_size=50, policy_kwargs=dict(policy_kwargs, net_arch=[16]))
    return algorithm(policy, env, seed=0, device="cpu", **sizes, **kwargs)


def shaken(model):
    """Briefly trained, then moved far from its start, at which couplings and upper levels do nothing."""
    model.learn(14)
    with th.no_grad():
        for name, weight in model.policy.named_parameters():
            weight += (0.02 if "extractor" in name else 0.3) * th.randn_like(weight)
    return model


def assert_acts_like(path, model, env_space):
    session = onnxruntime.InferenceSession(path)
    normalizer = model._normalizer
    env_space.seed(1)
    for batch_size in (1, 2, 100):
        space = gym.vector.utils.batch_space(env_space, batch_size)
        obs = gym.vector.utils.concatenate(env_space, [env_space.sample() for _ in range(batch_size)], space.sample())
        expected, _ = model.predict(obs if normalizer is None else normalizer.normalize_obs(obs), deterministic=True)
        (actions,) = session.run(None, dict(obs) if isinstance(obs, dict) else {"observation": obs})
        np.testing.assert_allclose(actions, expected, rtol=0, atol=1e-4, strict=True)
        assert all(model.action_space.contains(action) for action in actions)
    assert len(np.unique(actions, axis=0)) > 1


def assert_holds_like(path, model):
    """Over several holds, of which one is cut short by a new episode."""
    session, state = onnxruntime.InferenceSession(path), None
    inputs = {port.name: np.zeros((port.shape[0], 5, port.shape[2]), np.float32) for port in session.get_inputs()[1:]}
    for step, obs in enumerate(np.random.default_rng(0).uniform(-2, 2, (12, 5, 4)).astype(np.float32)):
        starts = np.arange(5) == step
        expected, state = model.predict(obs, state, starts, deterministic=True)
        inputs = {name: part * ~starts[:, None] for name, part in inputs.items()}
        actions, *parts = session.run(["action", *(f"next_{name}" for name in inputs)], inputs | {"observation": obs})
        inputs = dict(zip(inputs, parts, strict=True))
        np.testing.assert_allclose(actions, expected, rtol=0, atol=1e-4, strict=True)


CASES = {
    "gaussian, matrix of float64": (ValueSAC, "MlpPolicy", FAR_FROM_ZERO, MATRIX, dict(normalize=dict(clip_obs=1.0))),
    "gsde, image": (SAC, "CnnPolicy", IMAGE, LOPSIDED, dict(use_sde=True)),
    "mixture, xqc": (SAC, "GMMPolicy", VECTOR, LOPSIDED, dict(policy_kwargs=XQC, reward_scale="auto")),
    "flow, droq": (SAC, "LatentSpacePolicy", VECTOR, MATRIX, dict(policy_kwargs=dict(dropout_rate=0.5, layer_norm=True))),
    "implicit, dict": (SQL, "MultiInputPolicy", EVERY_KIND, LOPSIDED, dict(normalize=dict(norm_obs_keys=["sensor"]))),
    "categorical, joint": (SAC, "MlpPolicy", spaces.Discrete(30), spaces.MultiDiscrete([[2, 3], [4, 2]]), {}),
    "boltzmann, dueling": (SQL, "MlpPolicy", VECTOR, spaces.Discrete(5, start=-2), dict(policy_kwargs=dict(dueling=True))),
    "flashsac": (SAC, "MlpPolicy", VECTOR, LOPSIDED, dict(policy_kwargs=FLASH, reward_scale="auto")),
    "drq, stack": (SAC, "DrQPolicy", spaces.Box(0, 255, (2, 16, 16, 3), np.uint8), LOPSIDED, dict(random_shift=2)),
    "rainbow": (
        SQL,
        "MlpPolicy",
        VECTOR,
        spaces.Discrete(3),
        dict(policy_kwargs=dict(XQC, dueling=True), reward_scale="auto"),
    ),
    "particles, tqc": (SQL, "MlpPolicy", VECTOR, LOPSIDED, dict(policy_kwargs=dict(n_quantiles=5))),
    "boltzmann, iqn": (SQL, "MlpPolicy", VECTOR, spaces.Discrete(5), dict(policy_kwargs=dict(n_quantiles=4, dueling=True))),
    "boltzmann, factored": (SQL, "MlpPolicy", VECTOR, spaces.MultiBinary(9), {}),
}


# One case is quick, so that make test-oldest exports too.
@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=pytest.mark.slow if index else ()) for index, case in enumerate(CASES)]
)
def test_the_graph_of_a_loaded_model_equals_predict(case, tmp_path):
    algorithm, policy, observation_space, action_space, kwargs = CASES[case]
    model = shaken(make(algorithm, policy, observation_space, action_space, **kwargs))
    model.save(tmp_path / "model")
    path = algorithm.load(tmp_path / "model", device="cpu").export_onnx(tmp_path / "new" / "policy.onnx")
    assert_acts_like(path, model, observation_space)
    assert list(path.parent.iterdir()) == [tmp_path / "new" / "policy.onnx"]
    assert not any(text.encode() in path.read_bytes() for text in ("sb3_maxent", sys.prefix, "pkg.torch"))
    graph = onnx.load(path)
    onnx.checker.check_model(graph, full_check=True)
    assert graph.ir_version == 8  # the first with opset 18


@pytest.mark.slow
def test_a_hierarchy_of_three_levels(tmp_path):
    model = shaken(make(SAC, "LatentSpacePolicy", normalize={}))
    for policy in ("MlpPolicy", "LatentSpacePolicy"):
        model = shaken(make(HierarchicalSAC, policy, box(4, 2.0), lower_level=model, latent_hold=3))
    assert_holds_like(model.export_onnx(tmp_path / "policy"), model)


@pytest.mark.slow
def test_a_level_above_skills(tmp_path):
    skills = shaken(make(DIAYN, "MlpPolicy", n_skills=3, normalize={}))
    model = shaken(make(HierarchicalSAC, "MlpPolicy", box(4, 2.0), lower_level=skills, latent_hold=3))
    assert_holds_like(model.export_onnx(tmp_path / "policy"), model)


@pytest.mark.slow
def test_a_hierarchy_that_holds_nothing_has_no_state(tmp_path):
    model = shaken(make(HierarchicalSAC, "MlpPolicy", box(4, 2.0), lower_level=shaken(make(SAC, "LatentSpacePolicy"))))
    assert_acts_like(model.export_onnx(tmp_path / "policy"), model, box(4, 2.0))


@pytest.mark.slow
def test_the_chosen_skill_on_channel_first_images(tmp_path):
    space = spaces.Dict({"camera": spaces.Box(0, 255, (1, 36, 36), np.uint8), "joints": VECTOR})
    model = shaken(make(DIAYN, "MultiInputPolicy", space, n_skills=3))
    model.skill = 2
    assert_acts_like(model.export_onnx(tmp_path / "policy"), model, space)


@pytest.mark.slow
@pytest.mark.parametrize("action_space", [LOPSIDED, spaces.Discrete(5)], ids=["box", "discrete"])
def test_a_composed_policy(action_space, tmp_path):
    parents = [shaken(make(SQL, "MlpPolicy", VECTOR, action_space, normalize)) for normalize in ({}, None)]
    model = compose(parents, gradient_steps=3, seed=0, device="cpu")
    assert_acts_like(model.export_onnx(tmp_path / "policy"), model, VECTOR)


@pytest.mark.slow
def test_exporting_leaves_training_alone(tmp_path):
    class Export(BaseCallback):
        def _on_step(self):
            if self.num_timesteps == 12:
                self.model.export_onnx(tmp_path / "model.zip")
            return True

    def weights(callback):
        model = make(SAC, "GMMPolicy", normalize={}, policy_kwargs=dict(dropout_rate=0.5))
        return model.learn(16, callback).policy.parameters_to_vector()

    np.testing.assert_array_equal(weights(Export()), weights(None))
    assert [path.name for path in tmp_path.iterdir()] == ["model.zip.onnx"]


class FixedBatch(FlattenExtractor):
    def forward(self, obs):
        return obs.reshape(len(obs), -1)


class Noisy(FlattenExtractor):
    def forward(self, obs):
        return obs + np.random.normal()


@pytest.mark.slow
@pytest.mark.parametrize(("extractor", "message"), [(FixedBatch, r"len\(x\)"), (Noisy, "does not act like the model")])
def test_a_wrong_graph_does_not_replace_a_file(extractor, message, tmp_path):
    (path := tmp_path / "policy.onnx").write_text("good")
    with pytest.raises(ValueError, match=message):
        make(SAC, "MlpPolicy", policy_kwargs=dict(features_extractor_class=extractor)).export_onnx(path)
    assert path.read_text() == "good"


def test_a_diverged_model_does_not_replace_a_file(tmp_path):
    (path := tmp_path / "policy.onnx").write_text("good")
    # The argmax of NaNs is a valid action.
    model = make(SQL, "MlpPolicy", action_space=spaces.Discrete(3))
    next(model.critic.parameters()).detach().fill_(th.nan)
    with pytest.raises(ValueError, match="not finite"):
        model.export_onnx(path)
    assert path.read_text() == "good"


def test_a_folder_and_a_missing_extra_are_named(tmp_path, monkeypatch):
    model = make(SAC, "MlpPolicy")
    with pytest.raises(ValueError, match="is a folder"):
        model.export_onnx(tmp_path)
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(ImportError, match="pip install onnx onnxscript onnxruntime"):
        model.export_onnx(tmp_path / "policy.onnx")


def test_a_model_on_an_apple_gpu_is_told_how_to_export(tmp_path):
    model = make(SAC, "MlpPolicy")
    model.device = th.device("mps")
    with pytest.raises(ValueError, match='device="cpu"'):
        model.export_onnx(tmp_path / "policy.onnx")
