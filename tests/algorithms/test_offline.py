"""``dataset`` and ``learn_offline``: what reaches the updates, and how a run goes on."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent import CQL, DIAYN, SAC, SQIL, SQL
from sb3_maxent.buffers.logged import LoggedBuffer
from sb3_maxent.callbacks import ExactCheckpointCallback
from sb3_maxent.learning.batch import RETURNS
from sb3_maxent.networks.actors import ParticleActor
from tests.buffers.streams import EVENTS, quick
from tests.compiling.twins import FALLING
from tests.saving.runs import TINY, AtStep, every_step, logs, short_gripper, short_pendulum, tiny_model, weights
from tests.tasks import SpacesEnv, box


class Untouchable(gym.Wrapper):
    def step(self, action):
        raise AssertionError("stepped")

    def reset(self, **kwargs):
        raise AssertionError("reset")


def without_env(algorithm=CQL, policy="MlpPolicy", **kwargs):
    return algorithm(
        policy, None, **{**TINY, **every_step(algorithm), "dataset": logs(), "policy_kwargs": dict(net_arch=[8]), **kwargs}
    )


@quick
@given(st.lists(st.sampled_from(EVENTS), min_size=1, max_size=30), st.sampled_from([0, 0.5, 0.99, 1]))
def test_returns_equal_a_naive_walk(events, gamma):
    events, rewards = np.array(events), np.random.default_rng(0).normal(size=len(events)).astype(np.float32)
    obs = np.arange(len(events), dtype=np.float32)[:, None]
    next_obs = np.where((events == "silent reset")[:, None], -1, obs + 1)
    columns = obs, obs, rewards, next_obs, events == "terminate", events == "time limit"
    expected = []
    for episode in np.split(np.arange(len(events)), np.flatnonzero(events[:-1] != "step") + 1):
        tail = 0 if gamma == 1 or events[episode[-1]] == "terminate" else rewards[episode].mean() / (1 - gamma)
        expected += [np.polyval([tail, *rewards[episode[index:]][::-1]], gamma) for index in range(len(episode))]
    assert LoggedBuffer(columns, box(1), box(1), "cpu").returns(gamma) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    "settings", [{}, dict(prioritized_replay=True, n_steps=2), dict(policy="MlpLstmPolicy", burn_in=1, window_length=3)]
)
def test_a_batch_begins_with_its_share_of_logged_transitions_and_their_returns(settings):
    """The logged observations count the rows from 10 on, and each reward is 1, so its return tells the steps left."""
    obs = np.arange(10.0, 30)[:, None]
    dataset = dict(observations=obs, next_observations=obs + 1, actions=0 * obs, rewards=np.ones(20), truncations=np.zeros(20))
    dataset["terminations"] = np.arange(20) == 19
    env = SpacesEnv(spaces.Box(-1, 0, (1,)), box(1))
    model = tiny_model(env, CQL, dataset=dataset, dataset_share=0.25, gamma=1, calibrated=True, **settings).learn(20)
    for source in model._make_sources().values():
        batch = source.draw(40)
        seen, following = (
            model.actor.features(each)[:, -1].detach() for each in (batch.observations, batch.next_observations)
        )
        assert (seen >= 10).tolist() == [True] * 10 + [False] * 30 == (following >= 10).tolist()
        assert th.equal(batch.context[RETURNS], 30 - seen[:10]) and th.equal(batch.rewards[:10], (following - seen)[:10])


CASES = {
    "sac": lambda: (short_pendulum, dict(bc_weight=1, bc_updates=2, reward_scale="auto")),
    "sql": lambda: (short_pendulum, dict(algorithm=SQL, n_steps=3, backup_entropy=False)),
    "cql": lambda: (short_pendulum, dict(algorithm=CQL, policy="GMMPolicy", calibrated=True, prioritized_replay=True)),
    "discrete": lambda: (lambda: gym.make("CartPole-v1"), dict(algorithm=CQL, calibrated=True)),
    "images": lambda: (lambda: SpacesEnv(spaces.Box(0, 255, (36, 36, 3), np.uint8), box(1)), dict(policy="CnnPolicy")),
    "gripper": lambda: (
        short_gripper,
        dict(algorithm=CQL, policy="MultiInputLstmPolicy", action_masking=True, calibrated=True, bc_weight=0.1, n_windows=2),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_offline_without_an_env_and_then_online(name, tmp_path):
    make_env, settings = CASES[name]()
    model = without_env(dataset=logs(make_env), **{"algorithm": SAC, **settings}).learn_offline(4, progress_bar=True)
    assert (model._n_updates, model.num_timesteps, model.offline_timesteps) == (4, 4, 4)
    assert model.replay_buffer is None
    model.set_env(make_env())
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model.learn(19, reset_num_timesteps=False)
    assert (model._n_updates, model.num_timesteps, model.offline_timesteps) == (7, 23, 4)
    model.save(tmp_path / "model")
    assert (tmp_path / "model.zip").stat().st_size < 1e6 or name == "images"


def test_offline_leaves_the_env_alone_and_online_takes_no_random_action(monkeypatch):
    model = tiny_model(Untouchable(short_pendulum()), dataset=logs()).learn_offline(3)
    model.set_env(short_pendulum())
    monkeypatch.setattr(model.action_space, "sample", None)
    assert model.learn(5).replay_buffer.size() == 5


def test_statistics_start_from_the_data_and_evaluations_leave_them_alone():
    dataset, env = logs(), VecNormalize(make_vec_env(short_pendulum, 2))
    evaluation = EvalCallback(
        VecNormalize(make_vec_env(short_pendulum), training=False), eval_freq=2, n_eval_episodes=1, verbose=0
    )
    model = tiny_model(env, dataset=dataset).learn_offline(9, evaluation, eval_freq=4, n_eval_episodes=2)
    assert env.obs_rms.mean == pytest.approx(np.mean(dataset["observations"], axis=0), abs=1e-4)
    assert env.obs_rms.var == pytest.approx(np.var(dataset["observations"], axis=0), rel=1e-3)
    assert model._n_updates == 9 and env.training and model.replay_buffer.size() == 0
    assert evaluation.last_mean_reward < 0 and env.venv.envs[0].get_episode_rewards()


@pytest.mark.parametrize("make_env", [lambda: None, lambda: VecNormalize(make_vec_env(short_pendulum, 2))])
def test_an_offline_run_resumes_exactly(make_env, tmp_path):
    def start():
        return CQL("MlpPolicy", make_env(), FALLING, dataset=logs(), bc_updates=3, policy_kwargs=dict(net_arch=[8]), **TINY)

    unbroken = weights(start().learn_offline(12))
    start().learn_offline(12, [ExactCheckpointCallback(6, tmp_path), AtStep(10, lambda model: False)])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model = CQL.load_checkpoint(tmp_path, make_env(), dataset=logs())
    th.rand(1)
    assert model.remaining_timesteps == 6
    assert weights(model.learn_offline(6, reset_num_timesteps=False)) == unbroken


@pytest.mark.parametrize("step", [4, 8, 26])
def test_a_run_that_begins_offline_resumes_exactly_in_either_part(step, tmp_path):
    def start():
        return tiny_model(algorithm=CQL, dataset=logs(), offline_updates=8, learning_rate=FALLING)

    unbroken = start().learn(30, AtStep(step, lambda model: model.save_checkpoint(tmp_path)))
    assert (unbroken.offline_timesteps, unbroken.replay_buffer.size(), unbroken._n_updates) == (8, 22, 14)
    model = CQL.load_checkpoint(tmp_path, short_pendulum(), dataset=logs())
    assert weights(model.learn(model.remaining_timesteps, reset_num_timesteps=False)) == weights(unbroken)


def test_all_steps_can_be_offline():
    model = tiny_model(dataset=logs(), offline_updates="all").learn(20)
    assert (model._n_updates, model.replay_buffer.size()) == (20, 0)


def test_a_checkpoint_finds_its_data_again_and_notices_a_change(tmp_path):
    arrays = {key: value for key, value in logs().items() if not key.endswith("space")}
    np.savez(path := tmp_path / "data.npz", **arrays)
    model = tiny_model(algorithm=CQL, dataset=path).learn_offline(2)
    model.save(tmp_path / "model")
    model.save_checkpoint(tmp_path / "run")
    assert CQL.load_checkpoint(tmp_path / "run").learn_offline(1)._n_updates == 3
    with pytest.raises(ValueError, match="a zip holds no path"):
        CQL.load(tmp_path / "model").learn_offline(1)
    assert CQL.load_checkpoint(tmp_path / "run", short_pendulum()).dataset == str(path)

    np.savez(path, **arrays | dict(rewards=np.add(arrays["rewards"], 1)))
    for attempt in (
        lambda: CQL.load_checkpoint(tmp_path / "run", short_pendulum()),
        lambda: CQL.load_checkpoint(tmp_path / "run", dataset=path),
        lambda: CQL.load_checkpoint(tmp_path / "run").learn_offline(1),
    ):
        with pytest.raises(ValueError, match="is not the one that the model was saved with"):
            attempt()
    assert CQL.load_checkpoint(tmp_path / "run", dataset=arrays).learn_offline(1)._n_updates == 3
    assert CQL.load(tmp_path / "model", dataset=path).learn_offline(1)._n_updates == 3
    path.unlink()
    assert CQL.load(tmp_path / "model").predict(np.zeros(3))[0].shape == (1,)


def test_data_in_memory_must_be_given_again_or_be_dropped(tmp_path):
    tiny_model(dataset=logs()).learn_offline(1).save(tmp_path / "model")
    model = SAC.load(tmp_path / "model", short_pendulum())
    with pytest.raises(ValueError, match="was in memory"):
        model.learn(20)
    with pytest.raises(ValueError, match="rewards"):
        model.dataset = logs() | dict(rewards=[np.nan] * 40)
    model.dataset = None
    with pytest.warns(UserWarning, match="replay buffer is empty"):
        assert RETURNS not in model.learn(20)._make_sources()["critic"].draw(4).context


@pytest.mark.parametrize("policy_kwargs", [{}, dict(actor_class=ParticleActor)])
def test_sqil_needs_no_rewards_and_sums_its_own_over_n_steps(policy_kwargs):
    dataset = {key: value for key, value in logs().items() if key != "rewards"}
    model = tiny_model(algorithm=SQIL, dataset=dataset, n_steps=2, gamma=0.5, policy_kwargs=policy_kwargs).learn(20)
    rewards = model.assemble_learner().reward(model._make_sources()["critic"].draw(400))
    assert set(rewards[:200].tolist()) == {1, 1.5} and not rewards[200:].any()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tiny_model(algorithm=CQL), "CQL needs a dataset"),
        (lambda: tiny_model(bc_weight=1), "bc_weight needs a dataset"),
        (lambda: tiny_model(dataset_share=0.2), "dataset_share needs a dataset"),
        (lambda: tiny_model().learn_offline(1), "has no dataset"),
        (lambda: without_env(dataset_share=-0.1), "dataset_share must be"),
        (lambda: without_env(SQL, bc_updates=1), "Cloning needs an actor with a density"),
        (lambda: without_env(SQL, value_estimator="uniform", backup_entropy=False), "cannot be taken out"),
        (lambda: without_env(DIAYN), "cannot work with a dataset"),
        (lambda: without_env(SQIL).learn_offline(1), "needs steps of its own"),
        (lambda: without_env(SQIL, reward_scale="auto"), "which SQIL ignores"),
        (lambda: without_env().learn_offline(1, eval_freq=1), "needs an env to evaluate in"),
        (lambda: without_env(dataset={k: v for k, v in logs().items() if "space" not in k}), "does not tell its spaces"),
    ],
)
def test_what_cannot_work_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
