"""Where a policy's statistics come from, who shares them, and what a user's VecNormalize gives to replay."""

import io
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3 import SAC as SB3SAC
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import ConvertCallback, EvalCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize, sync_envs_normalization

from sb3_maxent import CEM, CQL, DIAYN, SAC, SQL, HierarchicalSAC, compose, from_preset
from sb3_maxent.datasets import record
from sb3_maxent.errors import ParameterMismatchError
from tests.algorithms.test_routes import DATA, OBSERVATIONS, Tape, plain, zipped

MEAN, STD = OBSERVATIONS.mean(0), OBSERVATIONS.std(0)


def build(algorithm=SAC, env=None, on=True, policy="MlpPolicy", policy_kwargs=(), **kwargs):
    policy_kwargs = {"net_arch": [8], **dict(policy_kwargs)} | ({} if on is None else {"normalize_observations": on})
    settings = (
        dict(buffer_size=400, batch_size=8, learning_starts=60, train_freq=1, compile=False, seed=0, device="cpu") | kwargs
    )
    return algorithm(policy, env or plain(), policy_kwargs=policy_kwargs, **settings)


def spread(model):
    return np.array(model.policy.standardizer.spreads()["observation"])


def actions(model):
    return model.predict(OBSERVATIONS, deterministic=True)[0]


def shifted(offset):
    return DATA | {name: DATA[name] + offset for name in ("observations", "next_observations")}


def test_only_a_new_sql_that_needs_it_standardizes_unasked():
    assert build(SQL, on=None).policy.standardizer is not None
    for model in (
        build(SAC, on=None),
        build(DIAYN, on=None),
        build(SQL, VecNormalize(plain()), on=None),
        build(SQL, on=None, policy_kwargs=dict(features_extractor_class=FlattenExtractor)),
        SQL.load(zipped(build(SQL, on=False))),
    ):
        assert model.policy.standardizer is None


def test_collecting_counts_observations_and_acting_does_not():
    model = build().learn(63)
    assert spread(model) == pytest.approx(np.array([MEAN, STD]), rel=1e-5)
    record(Tape(offset=100), model, n_episodes=1)
    evaluate_policy(model, plain(offset=100), 1)
    assert spread(model) == pytest.approx(np.array([MEAN, STD]), rel=1e-5)


@pytest.mark.parametrize("algorithm", [SAC, SQL, DIAYN])
def test_shifting_the_readings_does_not_change_what_is_learned(algorithm):
    first, second = (build(algorithm, plain(offset)).learn(80) for offset in (0, 700))
    obs, action = OBSERVATIONS, np.zeros((8, 1))
    assert first.q_values(obs, action) == pytest.approx(second.q_values(obs + 700, action), abs=1e-3)
    if algorithm is DIAYN:
        assert first.skill_probabilities(obs) == pytest.approx(second.skill_probabilities(obs + 700), abs=1e-3)


def test_a_new_model_starts_from_its_dataset_or_its_buffer():
    assert spread(build(CQL, dataset=DATA).learn_offline(1)) == pytest.approx(np.array([MEAN, STD]), rel=1e-5)
    model = build()
    model.replay_buffer = build(on=False).learn(56).replay_buffer
    model.train(1, 8)
    assert spread(model) == pytest.approx(np.array([MEAN, STD]), rel=1e-5)


@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize(("offset", "share"), [(1, 0), (1000, 0.5)])
def test_a_trained_model_counts_other_data_only_if_it_would_be_clipped(is_wrapped, offset, share):
    model = build(CQL, VecNormalize(plain()) if is_wrapped else None, on=not is_wrapped, dataset=DATA).learn_offline(1)
    model.dataset = shifted(offset)
    model.learn_offline(1)
    assert (model.env.obs_rms.mean if is_wrapped else spread(model)[0]) == pytest.approx(MEAN + share * offset, abs=0.01)


@pytest.mark.parametrize("algorithm", [SQL, DIAYN])
@pytest.mark.parametrize("on", [False, True])
def test_borrowed_weights_decide_whether_a_model_standardizes(algorithm, on, tmp_path):
    source, model = build(algorithm, on=on).learn(70), build(algorithm, on=not on)
    model.set_parameters(zipped(source))
    model.save_checkpoint(tmp_path)
    for each in (model, algorithm.load(zipped(model)), algorithm.load_checkpoint(tmp_path)):
        assert (actions(each) == actions(source)).all()
        if algorithm is DIAYN:
            assert (each.skill_probabilities(OBSERVATIONS) == source.skill_probabilities(OBSERVATIONS)).all()


def test_weights_that_do_not_fit_leave_the_statistics():
    model = build().learn(70)
    before = actions(model)
    with pytest.raises(ParameterMismatchError):
        model.set_parameters(build(on=False, policy_kwargs=dict(net_arch=[4])).get_parameters())
    model.set_parameters({"policy": {"actor.mu.bias": model.actor.mu.bias}}, exact_match=False)
    assert (actions(model) == before).all()


def test_skills_levels_and_parents_keep_their_own_statistics():
    skills = build(DIAYN).learn(70)
    skills.skill = 1
    assert actions(skills.extract_skill(1, Tape())) == pytest.approx(actions(skills), abs=1e-5)

    lower = build(policy="LatentSpacePolicy").learn(70)
    hierarchy = build(HierarchicalSAC, plain(offset=50), lower_level=lower).learn(20)
    assert hierarchy.lower_levels.levels[0].actor.standardizer.equals(lower.policy.standardizer)

    parents, action = [build(SQL, plain(offset), ent_coef=1.0).learn(70) for offset in (0, 6)], np.zeros((8, 1))
    composed = compose(parents, gradient_steps=2)
    mean = np.mean([parent.q_values(OBSERVATIONS, action) for parent in parents], 0)
    assert SQL.load(zipped(composed)).q_values(OBSERVATIONS, action) == pytest.approx(mean, abs=1e-5)
    assert spread(composed)[0] == pytest.approx(MEAN + 3, abs=0.3)


def test_a_preset_takes_the_envs_own_observations():
    model = from_preset("sql", "CartPole-v1", compile=False)
    assert model.get_vec_normalize_env() is None and model.policy.standardizer is not None


class Spike(Tape):
    def step(self, action):
        obs, *others = super().step(action)
        return obs + 500 * (self.t == 8), *others


@pytest.mark.parametrize("n_frames", [1, 2])
def test_replay_holds_a_final_observation_that_vec_normalize_clips(n_frames):
    env = VecNormalize(SAC._wrap_env(Spike()))
    model = build(env=env if n_frames == 1 else VecFrameStack(env, n_frames), on=False).learn(24)
    assert (model.replay_buffer.next_observations[[7, 15, 23], 0, -2:] == np.float32(OBSERVATIONS[0] + 500)).all()
    assert "step_wait" not in vars(env.venv)


def test_a_plain_env_is_wrapped_under_its_frame_stack():
    model = build(env=VecFrameStack(VecNormalize(plain()), 2), on=False).learn(70)
    loaded = SAC.load(zipped(model), VecFrameStack(plain(), 2))
    first, second = (record(each.get_env(), each, n_episodes=1, deterministic=True)["actions"] for each in (model, loaded))
    assert (first == second).all()


@pytest.mark.filterwarnings("ignore:Training and eval env")
@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: VecNormalize(env, clip_obs=1)], ids=["raw", "clipping"])
def test_an_evaluation_in_other_units_is_refused_before_training(wrap):
    model = build(env=wrap(plain()), on=False)
    with pytest.raises(ValueError, match="VecNormalize"):
        model.learn(70, EvalCallback(VecNormalize(plain()), eval_freq=65))
    assert model.num_timesteps == 0


def test_an_evaluation_whose_wrapper_goes_on_counting_is_not_refused_half_way():
    evaluation = EvalCallback(VecNormalize(plain(offset=30)), eval_freq=4, verbose=0)
    build(env=VecNormalize(plain()), on=False).learn(4, evaluation)
    assert np.isfinite(evaluation.last_mean_reward)


def test_a_baseline_refuses_raw_observations_too():
    model = CEM("MlpPolicy", VecNormalize(plain()), population_size=10).learn(1)
    with pytest.raises(ValueError, match="observations are raw"):
        evaluate_policy(model, plain())


def test_a_zip_of_sb3s_takes_the_users_statistics():
    source = SB3SAC("MlpPolicy", VecNormalize(plain()), buffer_size=200, batch_size=8, policy_kwargs=dict(net_arch=[8]))
    source.learn(110).save(file := io.BytesIO())
    model = SAC.load(zipped(SAC.load(file)), source.get_env())
    assert th.equal(model.actor.mu.weight, source.actor.mu.weight) and model.get_env() is source.get_env()


@pytest.mark.parametrize("n_before_training", [1, 24])
def test_transitions_from_a_loop_of_ones_own_are_counted(n_before_training):
    model = build(SQL, on=None).learn(0)
    for step, obs in enumerate(np.tile(OBSERVATIONS, (3, 1)), 1):
        model.replay_buffer.add(obs[None], obs[None], np.zeros((1, 1)), np.zeros(1), np.zeros(1), [{}])
        if step >= n_before_training:
            model.train(1, 8)
    assert spread(model) == pytest.approx(np.array([MEAN, STD]), abs=0.4)


class Listed(ReplayBuffer):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.observations, self.transitions = None, []

    def add(self, *transition):
        self.transitions.append(transition)
        self.pos += 1


def test_a_filled_buffer_may_keep_observations_in_its_own_way():
    source, model = (build(SQL, on=None, replay_buffer_class=Listed) for _ in range(2))
    model.replay_buffer = source.learn(8).replay_buffer
    assert spread(model.learn(7)) == pytest.approx(np.array([MEAN, STD]), rel=1e-5)


@pytest.mark.parametrize("scale", [0, 1e-7])
def test_a_nearly_constant_channel_is_no_reason_to_count_other_data(scale):
    def data(offset):
        return DATA | {name: DATA[name] * [1, scale] + [offset, 0.1] for name in ("observations", "next_observations")}

    model = build(CQL, dataset=data(0))
    model.policy.observe(data(0)["observations"])
    before = spread(model.learn_offline(1))
    model.dataset = data(1)
    assert (spread(model.learn_offline(1)) == before).all()


def zipped_as_in_earlier_releases(model):
    parameters = model.get_parameters()
    del parameters["critic.optimizer"]["vec_normalize"]
    with mock.patch.object(type(model), "get_parameters", return_value=parameters):
        model.save(file := io.BytesIO(), exclude=["_learned_raw"])
    return file


@pytest.mark.parametrize("algorithm", [SAC, SQL])
def test_weights_of_an_earlier_release_are_refused_in_other_units(algorithm, tmp_path):
    wrapped, raw = (build(algorithm, env, on=False).learn(70) for env in (VecNormalize(plain()), plain()))
    for source, env in ((wrapped, plain()), (wrapped, VecNormalize(plain())), (raw, VecNormalize(plain()))):
        with pytest.raises(ValueError, match="VecNormalize"):
            build(algorithm, env, on=False).set_parameters(zipped_as_in_earlier_releases(source))
    for source in (wrapped, raw):
        (tmp_path / "model.zip").write_bytes(zipped_as_in_earlier_releases(source).getvalue())
        model = build(algorithm, source.get_env(), on=False)
        model.set_parameters(tmp_path / "model")
        assert (actions(model) == actions(source)).all()


def test_a_callback_cannot_borrow_weights_that_need_another_env():
    model, parameters = build(on=False), build(env=VecNormalize(plain()), on=False).learn(70).get_parameters()
    with pytest.raises(ValueError, match="during learn"):
        model.learn(2, ConvertCallback(lambda *_: model.set_parameters(parameters) or True))
    assert model.get_vec_normalize_env() is None


@pytest.mark.parametrize("n_frames", [1, 2])
def test_a_plain_env_with_a_camera_is_wrapped_in_the_order_of_training(n_frames):
    space = gym.spaces.Dict(image=gym.spaces.Box(0, 255, (36, 36, 1), np.uint8), state=Tape.observation_space)
    image = np.zeros((36, 36, 1), np.uint8)

    def make(normalizes):
        env = DummyVecEnv([lambda: gym.wrappers.TransformObservation(Tape(), lambda obs: dict(image=image, state=obs), space)])
        env = VecNormalize(env, norm_obs_keys=["state"]) if normalizes else env
        return env if n_frames == 1 else VecFrameStack(env, n_frames)

    model = build(env=make(True), on=False, policy="MultiInputPolicy").learn(8)
    loaded = SAC.load(zipped(model), make(False))
    sync_envs_normalization(loaded.get_env(), model.get_env())
    assert (loaded.get_env().reset()["state"] == model.get_env().reset()["state"]).all()


def test_ranking_skills_leaves_the_statistics_of_the_users_wrapper():
    model = build(DIAYN, VecNormalize(plain()), on=False, n_skills=2).learn(8)
    count = model.env.obs_rms.count
    for env in (model.env, VecNormalize(plain())):
        model.rank_skills(env, 1)
        assert env.obs_rms.count == count and env.training
