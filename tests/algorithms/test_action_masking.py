"""``action_masking``. The env here fails the test that gives it a forbidden action."""

import sys
import warnings
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv
from sb3_contrib.common.maskable.callbacks import MaskableEvalCallback
from sb3_contrib.common.maskable.evaluation import evaluate_policy as contribs_evaluate_policy
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3.common.callbacks import EvalCallback, EveryNTimesteps
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnvWrapper, VecFrameStack, VecNormalize

from sb3_maxent import CEM, DIAYN, SAC, SQL, KLPenaltyPPO
from sb3_maxent.datasets import record
from sb3_maxent.masks import masks_from
from sb3_maxent.spaces import make_codec
from tests.saving.runs import tiny_model
from tests.tasks import SpacesEnv, box

SPACES = {
    "discrete": spaces.Discrete(4, start=2),
    "multi-discrete": spaces.MultiDiscrete([3, 2]),
    "component-wise": spaces.MultiBinary(9),
    "many": spaces.Discrete(300),
    "hybrid": spaces.Dict(arm=box(1), grip=spaces.Discrete(3), lights=spaces.MultiBinary(2)),
}


class Masked(gym.Env):
    """Random masks, in one array that is reused. The observation is the mask too. A terminal state allows nothing."""

    def __init__(self, action_space=SPACES["discrete"], as_key=False):
        self.action_space, self.as_key, self.codec = action_space, as_key, make_codec(action_space)
        self.offsets = np.cumsum([0, *self.codec.discrete.sizes[:-1]])
        self.mask = np.ones(sum(self.codec.discrete.sizes), bool)
        plain = box(len(self.mask))
        self.observation_space = spaces.Dict(x=plain, action_mask=spaces.MultiBinary(len(self.mask))) if as_key else plain
        if not as_key:
            self.action_masks = lambda: self.mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._next(terminated=False), {}

    def _next(self, terminated):
        self.mask[:] = self.np_random.random(len(self.mask)) < 0.3
        self.mask[self.offsets + self.np_random.integers(self.codec.discrete.sizes)] = True
        self.mask &= not terminated
        return dict(x=np.float32(self.mask), action_mask=np.int8(self.mask)) if self.as_key else np.float32(self.mask)

    def step(self, action):
        values = np.ravel(self.codec.as_array(action))[: len(self.offsets)].astype(int) - self.codec.discrete.starts
        assert self.mask[self.offsets + values].all(), "forbidden"
        self.steps += 1
        terminated = self.np_random.random() < 0.15
        return self._next(terminated), 1.0, terminated, self.steps == 4, {}


def masked(env=None, algorithm=SAC, policy="MlpPolicy", **kwargs):
    return tiny_model(env or Masked(), algorithm, policy, **kwargs)


@pytest.mark.parametrize("name", SPACES)
@pytest.mark.parametrize("algorithm", [SAC, SQL])
def test_no_forbidden_action_in_the_warm_up_in_training_or_in_evaluation(algorithm, name):
    def make_env():
        return VecNormalize(make_vec_env(partial(Masked, SPACES[name]), 2))

    evaluation = EvalCallback(make_env(), eval_freq=7, n_eval_episodes=2, deterministic=algorithm is SAC, verbose=0)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model = masked(make_env(), algorithm).learn(30, [evaluation])
    assert model._n_updates == 7 and evaluation.last_mean_reward > 0


@pytest.mark.parametrize(
    "make_env",
    [
        lambda: make_vec_env(Masked, 2),
        lambda: make_vec_env(Masked, 2, vec_env_cls=SubprocVecEnv, vec_env_kwargs=dict(start_method="fork")),
        lambda: VecFrameStack(VecNormalize(make_vec_env(Masked, 2)), 2),
        lambda: make_vec_env(partial(Masked, as_key=True), 2),
        lambda: ActionMasker(Masked(), lambda env: list(env.mask)),
    ],
)
@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_replay_holds_the_masks_of_both_states_also_at_a_time_limit(make_env):
    env = make_env()
    policy = "MultiInputPolicy" if isinstance(env.observation_space, spaces.Dict) else "MlpPolicy"
    buffer = masked(env, policy=policy, learning_starts=56).learn(40).learn(20, reset_num_timesteps=False).replay_buffer
    rows = slice(buffer.size())
    needs_value = (buffer.dones[rows] == 0) | (buffer.timeouts[rows] == 1)
    assert buffer.timeouts.any() and not needs_value.all()
    for stored, is_needed in [(buffer.observations, ...), (buffer.next_observations, needs_value)]:
        shown = stored.get("x", stored.get("observation"))[rows][is_needed][..., -4:]
        np.testing.assert_array_equal(stored["action_mask"][rows][is_needed], shown.round())
    env.close()


def test_an_n_step_target_has_the_mask_of_its_last_state():
    model = masked(n_steps=3, optimize_memory_usage=True, prioritized_replay=True).learn(40)
    batch = model._make_sources()["critic"].draw(100)
    following = {key: part[batch.discounts > 0] for key, part in batch.next_observations.items()}
    np.testing.assert_array_equal(following["action_mask"], following["observation"])


@pytest.mark.parametrize("algorithm", [SAC, SQL])
def test_predict_obeys_the_masks_that_it_is_given_or_can_find(algorithm, tmp_path):
    masked(algorithm=algorithm).learn(20).save(tmp_path / "model")
    model, obs = algorithm.load(tmp_path / "model"), np.ones((4, 4), np.float32)
    for deterministic in (False, True):
        assert model.predict(obs, deterministic=deterministic, action_masks=np.eye(4))[0].tolist() == [2, 3, 4, 5]
    assert model.predict(obs[0], action_masks=[False, False, True, False])[0] == 4
    assert model.log_prob(obs[0], [2, 3], action_masks=[0, 1, 0, 0]).tolist() == [-np.inf, 0]
    with masks_from(env := Masked()):
        env.mask[:] = [0, 1, 0, 0]
        assert model.predict(obs[0])[0] == 3
    for masks, message in [
        (None, "cannot know them here"),
        ([1, 0], "need the shape"),
        (np.ones((2, 8)), "need the shape"),
        ([0] * 4, "forbids every value"),
        ([0, -np.inf, 1, 1], "True or a positive number"),
        ([1, np.nan, 1, 1], "True or a positive number"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(obs, action_masks=masks)


def test_a_mask_in_the_observation_needs_no_help():
    model = masked(Masked(as_key=True), SQL, "MultiInputLstmPolicy").learn(24)
    assert evaluate_policy(model, make_vec_env(partial(Masked, as_key=True), 2), 20, deterministic=False)[0] > 0


def test_contribs_callback_a_nested_one_and_an_overridden_predict_obey_too():
    class Own(SAC):
        def predict(self, observation, state=None, episode_start=None, deterministic=False, **masks):
            return super().predict(observation, state, episode_start, deterministic, **masks)

    evaluations = [kind(make_vec_env(Masked), eval_freq=4, verbose=0) for kind in (MaskableEvalCallback, EvalCallback)]
    masked(algorithm=Own).learn(30, [evaluations[0], EveryNTimesteps(2, evaluations[1])])
    assert all(evaluation.last_mean_reward > 0 for evaluation in evaluations)


def test_masks_are_read_anew_after_the_env_was_used_elsewhere():
    model = masked()
    for _ in range(10):
        model.learn(3, reset_num_timesteps=False).env.reset()
    assert model.replay_buffer.size() == 30


def test_each_evaluation_asks_its_own_env():
    inner = EvalCallback(make_vec_env(Masked), eval_freq=1, verbose=0)
    outer = EvalCallback(make_vec_env(Masked), callback_on_new_best=inner, eval_freq=2, verbose=0)
    model = masked().learn(2, outer)
    outer.eval_env = make_vec_env(Masked, 2)
    model.learn(4, outer)
    assert inner.last_mean_reward > 0


@pytest.mark.parametrize("evaluate", [evaluate_policy, contribs_evaluate_policy])
def test_both_kinds_of_evaluate_policy_obey_the_masks_and_keep_the_memory(evaluate):
    model, firsts, states = masked(policy="MlpLstmPolicy"), [], []
    encoder, predict = model.actor.features_extractor, model.predict
    step = encoder.step
    encoder.step = lambda obs, previous, memory: states.append(bool(memory[0].any())) or step(obs, previous, memory)
    model.predict = lambda obs, **kwargs: firsts.append(bool(kwargs["episode_start"][0])) or predict(obs, **kwargs)
    with masks_from(Masked()):  # The env that is played in comes first.
        evaluate(model, make_vec_env(Masked, seed=0), 20, deterministic=False)
    assert sum(firsts) == 20 < len(firsts) and states == [not first for first in firsts]


def test_a_memory_that_was_lost_in_mid_episode_is_refused():
    with pytest.raises(ValueError, match="state is None"):
        tiny_model(policy="MlpLstmPolicy").predict(np.zeros(3), None, episode_start=np.array([False]))


def test_an_evaluations_callback_does_not_get_its_masks_for_other_observations():
    model = masked()
    with pytest.raises(ValueError, match="cannot know them here"):
        evaluate_policy(model, make_vec_env(Masked), callback=lambda *_: model.predict(np.ones((1, 4))))


@pytest.mark.parametrize(
    ("space", "form"),
    [
        (spaces.Discrete(9), lambda mask: mask.reshape(3, 3)),
        (spaces.MultiDiscrete([3, 3]), lambda mask: mask.reshape(2, 3).tolist()),
        (spaces.MultiBinary(3), lambda mask: th.tensor(mask).reshape(3, 2)),
        (spaces.Discrete(4), lambda mask: 3.0 * mask[None]),
    ],
)
def test_a_mask_may_have_any_form_that_maskable_ppo_takes(space, form):
    def make_env():
        return ActionMasker(Masked(space), lambda env: form(env.mask))

    model = masked(make_vec_env(make_env, 2)).learn(24)
    dataset = record(make_env(), model, n_steps=10)
    dataset |= {key: [form(mask) for mask in dataset[key]] for key in ("action_masks", "next_action_masks")}
    assert SAC("MlpPolicy", None, dataset=dataset, batch_size=4).learn_offline(1).action_masking is True


class OnlyRight(VecEnvWrapper):
    """Gives the masks itself."""

    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        return self.venv.step_wait()

    def has_attr(self, name):
        return name == "action_masks" or super().has_attr(name)

    def env_method(self, name, *args, **kwargs):
        return [[False, True]] * self.num_envs if name == "action_masks" else super().env_method(name, *args, **kwargs)


def test_a_vec_env_may_give_the_masks():
    buffer = masked(OnlyRight(make_vec_env(CartPoleEnv, 2))).learn(40).replay_buffer
    assert buffer.dones.any() and (buffer.actions[:20] == 1).all()


@pytest.mark.parametrize("answer", [lambda: [None], lambda: (_ for _ in ()).throw(NotImplementedError)])
def test_a_simulator_that_answers_to_every_name_or_to_none_has_no_masks(answer):
    env = DummyVecEnv([CartPoleEnv])
    env.get_attr = lambda *args: answer()
    assert tiny_model(env).action_masking is False


def always_both():
    return ActionMasker(gym.make("CartPole-v1"), lambda env: [True, True])


def with_masks_set(model):
    model.set_env(always_both())
    return model


@pytest.mark.parametrize(
    "use",
    [
        lambda model: with_masks_set(model).learn(1),
        lambda model: with_masks_set(model).learn(1, EvalCallback(always_both())),
        lambda model: evaluate_policy(model, make_vec_env(always_both), 1),
        lambda model: record(always_both(), model, n_steps=1),
    ],
)
def test_a_model_without_masks_acts_in_an_env_with_masks_only_if_it_is_told_to(use, tmp_path):
    tiny_model("CartPole-v1").save(tmp_path / "model")
    with pytest.raises(ValueError, match="would take forbidden actions"):
        use(SAC.load(tmp_path / "model"))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*masks")
        use(SAC.load(tmp_path / "model", action_masking=False))
        use(tiny_model(always_both(), action_masking=False))


def test_a_file_from_before_masks_were_obeyed_by_default_trains_as_it_did(tmp_path):
    tiny_model("CartPole-v1").save(tmp_path / "model", exclude=["action_masking", "_masking_choice"])
    with pytest.warns(UserWarning, match="would take forbidden actions"):
        assert SAC.load(tmp_path / "model", always_both()).learn(20).action_masking is False
    with pytest.raises(ValueError, match="would take forbidden actions"):
        SAC.load(tmp_path / "model", always_both(), action_masking="auto").learn(1)


def test_masking_is_settled_when_the_networks_are_built(tmp_path):
    masked().save(tmp_path / "model")
    assert SAC.load(tmp_path / "model", action_masking="auto").action_masking is True
    model = tiny_model(always_both(), action_masking=False)
    with pytest.raises(ValueError, match="needs a model that obeys masks"):
        model.predict(np.ones(4), action_masks=[True, False])
    model.action_masking = True
    with pytest.raises(ValueError, match="cannot be changed later"):
        model.learn(1)


def steering(keys):
    return spaces.Dict([(key, spaces.Discrete(2)) for key in keys])


def test_an_empty_mask_stops_training():
    env = ActionMasker(SpacesEnv(box(1), spaces.Discrete(2)), lambda env: [env.steps < 3, False])
    with pytest.raises(ValueError, match="forbids every value"):
        masked(env).learn(10)


def normalized_masks():
    env = Masked(as_key=True)
    env.observation_space["action_mask"] = box(4)
    return masked(VecNormalize(make_vec_env(lambda: env)), policy="MultiInputPolicy")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: masked("CartPole-v1", action_masking=True), "needs envs with the method action_masks"),
        (lambda: masked("Pendulum-v1", action_masking=True), "needs discrete actions"),
        (lambda: masked(algorithm=DIAYN), "cannot work with action_masking"),
        (lambda: tiny_model(Masked(), policy_kwargs=dict(action_masking=True)), "Move it out of policy_kwargs"),
        (
            lambda: masked(Masked(as_key=True), SAC, "MultiInputPolicy", policy_kwargs=dict(critic_only_keys="action_mask")),
            "see",
        ),
        (lambda: CEM("MlpPolicy", Masked()), "cannot obey action masks"),
        (lambda: KLPenaltyPPO("MlpPolicy", Masked()), "cannot obey action masks"),
        (lambda: masked(OnlyRight(make_vec_env("CartPole-v1"))), "time limit's last state"),
        (lambda: masked(OnlyRight(make_vec_env(lambda: ActionMasker(gym.make("CartPole-v1"), list)))), "time limit's last"),
        (lambda: masked(Masked(steering("ab"))).set_env(Masked(steering("ba"))), "would be mixed up"),
        (lambda: with_masks_set(CEM("MlpPolicy", "CartPole-v1")).learn(1), "cannot obey action masks"),
        (lambda: evaluate_policy(KLPenaltyPPO("MlpPolicy", "CartPole-v1"), make_vec_env(always_both)), "cannot obey"),
        (lambda: masked(ActionMasker(Masked(as_key=True), lambda env: [1] * 4), SAC, "MultiInputPolicy").learn(9), "differ"),
        (lambda: masked(type("Plain", (CartPoleEnv,), {"action_masks": [1, 1]})()), "must be a method"),
        (normalized_masks, "would normalize"),
        (lambda: masked().learn(1, EvalCallback(gym.make("CartPole-v1"))), "evaluation env lacks"),
    ],
)
def test_what_cannot_work_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
