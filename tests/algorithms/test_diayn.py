import math
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_maxent import DIAYN, SAC, SQL
from sb3_maxent.networks.actors import BoltzmannActor, ImplicitActor
from sb3_maxent.plots import plot_skills
from tests.oracles.fitting import take_step
from tests.saving.runs import short_pendulum, tiny_model
from tests.tasks import SpacesEnv, TwoStates, box

IMAGE = spaces.Box(0, 255, (36, 36, 1), np.uint8)


def skilled(env=None, n_skills=3, **kwargs):
    return tiny_model(env, DIAYN, n_skills=n_skills, **kwargs)


def network(**kwargs):
    return dict(policy_kwargs=dict(net_arch=[8], **kwargs))


def short_point():
    return gym.make("MaxEnt/MultiDirectionPoint-v0", max_episode_steps=4)


def critics_targets(model, samples):
    with patch.object(model.critic, "losses", wraps=model.critic.losses) as losses:
        take_step(model, "critic", model._as_batch(samples))
    return losses.call_args.args[1].values


@pytest.mark.parametrize("survival_bonus", [True, False])
def test_reward_comes_from_the_current_classifier_at_the_next_state(survival_bonus):
    env = gym.wrappers.TimeLimit(TwoStates(spaces.Discrete(2)), 5)
    model = skilled(env, 2, survival_bonus=survival_bonus, reward_scale=2.0, gamma=0, policy_kwargs=dict(net_arch=[])).learn(
        40
    )
    samples, layer = model.replay_buffer.sample(64), model.classifier.network[0]
    bonus = math.log(2) * survival_bonus
    layer.weight.detach().zero_()
    layer.bias.detach().zero_()
    np.testing.assert_allclose(critics_targets(model, samples), 2 * (bonus - math.log(2)), atol=1e-6)
    # Now it is sure that skill j is in state j.
    layer.weight.detach().copy_(30 * th.eye(2))
    is_right = samples.next_observations.argmax(1) == samples.actions[:, -1]
    assert 0 < is_right.sum() < 64
    np.testing.assert_allclose(critics_targets(model, samples), 2 * (bonus - 30.0 * ~is_right), atol=1e-4)


def test_task_weight_adds_the_envs_reward():
    model = skilled(short_point(), task_weight=3.0, reward_scale=2.0, gamma=0).learn(40)
    samples = model.replay_buffer.sample(64)
    with_task = critics_targets(model, samples)
    without_task = critics_targets(model, samples._replace(rewards=0 * samples.rewards))
    assert samples.rewards.std() > 0.01
    np.testing.assert_allclose(with_task - without_task, 2 * 3 * samples.rewards.flatten(), atol=1e-4)


@pytest.mark.parametrize("homes", [[0, 1], [1, 0]])
def test_fixed_directions_say_which_state_each_skill_takes(homes, tmp_path):
    env = gym.wrappers.TimeLimit(TwoStates(spaces.Discrete(2)), 5)
    quick = dict(learning_rate=0.01, batch_size=64, tau=0.1, buffer_size=100, policy_kwargs=dict(net_arch=[16]))
    skilled(env, 2, skill_directions=(math.log(3) * np.eye(2)[homes]).tolist(), gamma=0.5, **quick).learn(300).save(
        tmp_path / "a"
    )
    model = DIAYN.load(tmp_path / "a")
    for model.skill, home in enumerate(homes):
        assert model.predict(TwoStates.OBSERVATIONS, deterministic=True)[0].tolist() == [home, home]
        assert model.skill_probabilities(TwoStates.OBSERVATIONS[home])[model.skill] == pytest.approx(3 / 4)
        assert model.soft_value(TwoStates.OBSERVATIONS[home]) == pytest.approx(math.log(2 * 3 / 4) / (1 - 0.5), abs=0.03)


def test_two_skills_take_one_state_each_whatever_the_task_pays():
    env = gym.wrappers.TimeLimit(TwoStates(spaces.Discrete(2)), 5)
    quick = dict(learning_rate=0.01, batch_size=64, tau=0.1, buffer_size=100, policy_kwargs=dict(net_arch=[16]))
    model = skilled(env, 2, gamma=0.5, **quick).learn(300)
    homes = []
    for model.skill in range(2):
        home, other = model.predict(TwoStates.OBSERVATIONS, deterministic=True)[0]
        assert home == other
        assert model.skill_probabilities(TwoStates.OBSERVATIONS[home])[model.skill] > 0.9
        # A perfect classifier pays log 2 at every step.
        assert model.soft_value(TwoStates.OBSERVATIONS[home]) == pytest.approx(math.log(2) / (1 - 0.5), abs=0.03)
        homes.append(home)
    assert sorted(homes) == [0, 1]


def test_each_episode_keeps_one_skill_which_the_actor_sees():
    model = skilled(make_vec_env(short_point, 2), learning_starts=0, gradient_steps=0)
    model.actor.log_std.bias.detach().fill_(-15.0)
    buffer = model.learn(160).replay_buffer
    skills = buffer.actions[:80, :, -1].reshape(20, 4, 2)
    assert (skills == skills[:, :1]).all()
    assert set(skills.ravel()) == {0, 1, 2}
    assert (skills[..., 0] != skills[..., 1]).any()
    for obs, action in zip(buffer.observations[:20, 1], buffer.actions[:20, 1], strict=True):
        model.skill = int(action[-1])
        np.testing.assert_allclose(model.predict(obs, deterministic=True)[0], action[:-1], atol=1e-4)


@pytest.mark.parametrize("n_envs", [1, 2])
def test_evaluation_cycles_through_the_skills_unless_one_is_chosen(n_envs):
    model = skilled(short_point())

    def skills_played():
        played = []
        evaluate_policy(
            model, make_vec_env(short_point, n_envs), 6, callback=lambda step, _: played.append(step["states"][0][step["i"]])
        )
        episodes = np.reshape(played, (-1, 4, n_envs))
        assert (episodes == episodes[:, :1]).all()
        return episodes[:, 0, ::-1].ravel().tolist()

    assert skills_played() == [0, 1, 2, 0, 1, 2]
    model.skill = 2
    assert skills_played() == [2] * 6


def test_episodes_that_do_not_divide_among_the_envs_still_play_each_skill_once():
    played = []

    def note(step, _globals):
        if step["done"]:
            played.append(step["states"][0][step["i"]])

    evaluate_policy(skilled(short_point(), n_skills=8), make_vec_env(short_point, 3), 8, callback=note)
    assert sorted(played) == list(range(8))


@pytest.mark.parametrize(("ent_coef", "start"), [("auto", 0.1), ("auto_2.0", 2.0)])
def test_a_skill_starts_at_its_own_temperature_unless_given_one(ent_coef, start):
    assert skilled(short_point()).extract_skill(0, short_point(), ent_coef=ent_coef).owners.temperature() == pytest.approx(
        start
    )


@pytest.mark.filterwarnings("ignore:.*Monitor")
def test_ranking_reports_raw_returns_without_a_monitor():
    model = skilled(VecNormalize(make_vec_env(short_pendulum))).learn(16)
    bare, monitored = (dict(model.rank_skills(env, 1)) for env in (DummyVecEnv([short_pendulum]), short_pendulum()))
    assert bare == pytest.approx(monitored, abs=1e-3)


CASES = {
    "gaussian": (box(3), box(2), {}, SAC),
    "gsde": (box(3), box(2), dict(use_sde=True), SAC),
    "mixture": (box(3), box(2), dict(policy="GMMPolicy", ent_coef="auto", prioritized_replay=True), SAC),
    "flow": (box(3), spaces.Box(0, 5, (2, 2)), dict(policy="LatentSpacePolicy", optimize_memory_usage=True), SAC),
    "implicit": (box(3), box(2), network(actor_class=ImplicitActor), SQL),
    "categorical": (spaces.Discrete(4, start=1), spaces.MultiDiscrete([2, 3]), {}, SAC),
    "boltzmann": (box(3), spaces.Discrete(3, start=-1), network(actor_class=BoltzmannActor), SQL),
    "dict": (spaces.Dict(a=box(2), b=spaces.Discrete(3)), box(1), dict(policy="MultiInputPolicy"), SAC),
    "image": (IMAGE, box(1), dict(policy="CnnPolicy", **network(features_extractor_kwargs=dict(features_dim=4))), SAC),
    "batch-norm": (box(3), box(2), network(batch_norm=True), SAC),
}


@pytest.mark.parametrize("case", CASES)
def test_any_actor_trains_saves_and_gives_up_a_skill(case, tmp_path):
    observation_space, action_space, kwargs, learner = CASES[case]
    env = SpacesEnv(observation_space, action_space)
    skilled(env, **kwargs).learn(
        22,
        EvalCallback(
            make_vec_env(lambda: SpacesEnv(observation_space, action_space)), eval_freq=20, n_eval_episodes=1, verbose=0
        ),
    ).save(tmp_path / "model")
    model = DIAYN.load(tmp_path / "model")
    extracted, model.skill = model.extract_skill(2, env), 2
    assert type(extracted) is learner
    for obs in [observation_space.sample() for _ in range(3)]:
        action = model.predict(obs, deterministic=True)[0]
        assert action_space.contains(action)
        np.testing.assert_allclose(extracted.predict(obs, deterministic=True)[0], action, atol=1e-4)
        if case != "batch-norm":
            assert extracted.q_values(obs, action) == pytest.approx(model.q_values(obs, action), abs=1e-5)
    assert extracted.learn(4)._n_updates == 4


def test_ranking_and_fine_tuning_use_the_task_and_the_models_normalization():
    model = skilled(VecNormalize(make_vec_env(short_pendulum), norm_reward=False), learning_rate=0.01).learn(40)
    ranking = model.rank_skills(short_pendulum(), n_eval_episodes=1, seed=3)
    assert model.skill is None
    assert sorted(dict(ranking)) == [0, 1, 2]
    assert ranking[0][1] > ranking[1][1] > ranking[2][1]

    best, env, total = model.extract_skill(ranking[0][0], short_pendulum()), short_pendulum(), 0.0
    obs, _ = env.reset(seed=3)
    for _ in range(13):
        obs, reward, *_ = env.step(best.predict(best.env.normalize_obs(obs), deterministic=True)[0])
        total += reward
    assert total == pytest.approx(ranking[0][1], abs=1e-3)
    np.testing.assert_array_equal(best.env.obs_rms.mean, model.env.obs_rms.mean)
    assert best.learn(5).replay_buffer.rewards[:5].max() < 0


def test_classifier_reads_only_its_entries():
    model = skilled(classifier_entries=[0, -1])
    beliefs = model.skill_probabilities(np.array([[1.0, 0, 1], [1, 5, 1], [1, 0, 5]]))
    np.testing.assert_allclose(beliefs[0], beliefs[1], atol=1e-6)
    assert not np.allclose(beliefs[0], beliefs[2], atol=1e-3)


def test_plot_has_a_path_for_each_episode_of_each_skill():
    model = skilled(short_point())
    (ax,) = plot_skills(model, short_point(), n_episodes=2).axes
    assert [len(line.get_xdata()) for line in ax.lines] == [4] * 6
    assert len({line.get_color() for line in ax.lines}) == 3
    assert [text.get_text() for text in ax.texts] == ["0", "1", "2"]
    velocities = plot_skills(model, short_point(), entries=(0, 1)).axes[0].lines[0].get_xydata()
    assert velocities[0].tolist() == [0, 0]
    with pytest.raises(ValueError, match="no position to draw"):
        plot_skills(model, short_point(), entries=(0, 7))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: skilled(n_skills=1), "n_skills"),
        (lambda: skilled(skill_directions=[[1, 0, 0]]), "each of the 3 skills"),
        (lambda: skilled(skill_directions=[[1, 0, 0], [1, 0], [1]]), "each of the 3 entries"),
        (lambda: skilled(skill_directions=[[1], [0], [math.nan]], classifier_entries=[0]), "number of skill_directions"),
        (lambda: skilled(SpacesEnv(IMAGE, box(1)), policy="CnnPolicy", skill_directions=[[1]] * 3), "own numbers"),
        (lambda: skilled(task_weight=-1), "task_weight"),
        (lambda: skilled(n_steps=3), "n_steps above 1"),
        (lambda: skilled(reward_scale="auto"), "environment's rewards"),
        (lambda: skilled(classifier_entries=[3]), "classifier_entries"),
        (lambda: skilled(classifier_entries=0), "list of indices"),
        (lambda: skilled(SpacesEnv(spaces.Dict(skill=box(1)), box(1)), policy="MultiInputPolicy"), "Rename"),
        (lambda: skilled().extract_skill(3, "Pendulum-v1"), "skill must be a whole number from 0 to 2"),
        (lambda: skilled().extract_skill(0, "Pendulum-v1", policy_kwargs=dict(net_arch=[3])), "net_arch must stay"),
        (lambda: plot_skills(tiny_model(), "Pendulum-v1"), "Only a DIAYN"),
        (lambda: skilled().rank_skills("CartPole-v1"), "spaces do not match"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(ValueError, match=message):
        build()
