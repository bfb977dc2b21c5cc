"""VDS as a user meets it."""

import json
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces, wrappers
from rl_zoo3.enjoy import enjoy
from rl_zoo3.train import train
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import DictReplayBuffer
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize

from sb3_maxent import VDS, NonFiniteError
from sb3_maxent.buffers import HindsightReplayBuffer
from sb3_maxent.plots.curriculum import curriculum_snapshot, plot_curriculum
from tests.algorithms.goal_runs import (
    HORIZON,
    N_AFTER,
    N_BEFORE,
    OWN_GOAL,
    RUNS,
    Line,
    in_subprocesses,
    outcome,
    short_maze,
    tiny_vds,
)
from tests.saving.runs import AtStep, run_python

pytestmark = pytest.mark.filterwarnings("error:.*changed in its first step")
ENVS = {
    "one": Line,
    "several": lambda: make_vec_env(Line, 3),
    "subprocesses": lambda: in_subprocesses(Line),
    "normalized": lambda: VecNormalize(make_vec_env(Line, 2)),
    "normalized-subprocesses": lambda: VecNormalize(in_subprocesses(Line), norm_obs_keys=["observation"]),
    "discrete": lambda: Line(spaces.Discrete(2)),
}


def stored_goals(model, name="observations"):
    return getattr(model.replay_buffer, name)["desired_goal"][: model.replay_buffer.size(), :, 0]


def line_with(**methods):
    env = Line()
    vars(env).update(methods)
    return env


@pytest.mark.slow
def test_needs_no_set_up():
    model = VDS("MultiInputPolicy", "MaxEnt/MazeA-v0").learn(104)
    assert type(model.replay_buffer) is HindsightReplayBuffer
    assert {"train/ensemble_loss", "curriculum/goal_std", "curriculum/candidate_std"} <= model.logger.name_to_value.keys()


@pytest.mark.parametrize("kind", ENVS)
def test_training_pursues_the_chosen_goals_and_evaluation_the_envs_own(kind):
    model, pursued, evaluated = tiny_vds(ENVS[kind]()), [], set()

    def record(variables, _):
        pursued.append([info["goal"] for info in variables["infos"]])
        return True

    model.learn(6 * HORIZON * model.n_envs, record)
    assert set(np.ravel(pursued)) <= {1, 2, 3}
    assert len(set(np.ravel(pursued))) > 1
    np.testing.assert_array_equal(stored_goals(model), pursued)
    np.testing.assert_allclose(stored_goals(model, "next_observations"), pursued, rtol=1e-5)
    assert model.ensemble.optimizer.state

    evaluate_policy(model, model.get_env(), 4, callback=lambda variables, _: evaluated.add(variables["info"]["goal"]))
    assert evaluated == {OWN_GOAL}
    model.env.close()


@pytest.mark.slow
def test_spawned_workers():
    env = make_vec_env(short_maze, 2, vec_env_cls=SubprocVecEnv, vec_env_kwargs=dict(start_method="spawn"))
    assert outcome(tiny_vds(env).learn(30)) == outcome(tiny_vds(make_vec_env(short_maze, 2)).learn(30))


def test_the_actor_sees_the_chosen_goal_normalized():
    env = VecNormalize(make_vec_env(Line, 2))
    model = tiny_vds(env).learn(4 * HORIZON)
    stats = env.obs_rms["desired_goal"]
    expected = (np.array(env.get_attr("goal")) - stats.mean) / np.sqrt(stats.var)
    np.testing.assert_allclose(model._last_obs["desired_goal"], expected, rtol=1e-5)


def test_a_second_learn_keeps_the_goal_only_if_it_continues_the_episode():
    model = tiny_vds(line_with(sample_goals=lambda n: np.random.uniform(1, 2, (n, 1))))
    model.learn(2).learn(2, reset_num_timesteps=False).learn(2)
    first, *_, second = stored_goals(model)[:, 0]
    assert stored_goals(model)[:, 0].tolist() == [first] * 4 + [second] * 2
    assert OWN_GOAL != second != first


def test_uniform_turns_the_curriculum_off():
    model = tiny_vds(line_with(sample_goals=None), disagreement="Uniform").learn(20)
    assert (stored_goals(model) == OWN_GOAL).all()
    assert model._n_updates > 0
    assert not model.ensemble.optimizer.state


def test_the_members_share_no_weights_with_each_other_or_the_learner():
    model = tiny_vds(n_members=4, policy_kwargs=dict(net_arch=dict(pi=[4], qf=[6]), n_critics=1))
    weights = [network.qf0[0].weight for network in (*model.ensemble.members, model.critic)]
    assert th.stack(weights).unique(dim=0).shape == (5, 6, 4)


@pytest.mark.parametrize("policy", ["GMMPolicy", "LatentSpacePolicy"])
def test_other_actors(policy):
    assert tiny_vds(policy=policy, gamma=1.0).learn(16).ensemble.optimizer.state


def test_a_wrapper_can_supply_the_methods():
    class Goals(gym.Wrapper):
        def sample_goals(self, n):
            return np.tile([1, 0, 1], (n, 1))

        def set_goal(self, goal):
            self.unwrapped.desired_goal = goal

    model = tiny_vds(Goals(BitFlippingEnv(n_bits=3))).learn(20)
    assert (model.replay_buffer.observations["desired_goal"][:20] == [1, 0, 1]).all()


def test_success_is_logged_under_either_key():
    assert list(tiny_vds().learn(2 * HORIZON).ep_success_buffer) == [True, True]


def test_evaluating_and_plotting_do_not_change_the_run():
    watchers = [EvalCallback(make_vec_env(short_maze), eval_freq=7, n_eval_episodes=1), AtStep(12, curriculum_snapshot)]
    assert outcome(tiny_vds(short_maze()).learn(30, watchers)) == outcome(tiny_vds(short_maze()).learn(30))


@pytest.mark.parametrize(
    ("make_env", "message"),
    [
        (lambda: "Pendulum-v1", r"must be a Dict.*sample_goals\(n\).*set_goal\(goal\)"),
        (BitFlippingEnv, r"BitFlippingEnv lacks sample_goals and set_goal.*sample_goals\(n\).*set_goal\(goal\)"),
        (lambda: line_with(sample_goals=lambda n: np.zeros(n)), r"must return an array of shape \(6, 1\), not \(6,\)"),
        (lambda: line_with(sample_goals=lambda n: None), "must return an array"),
        (lambda: line_with(sample_goals=lambda n: np.full((n, 1), np.nan)), "not finite"),
        (lambda: VecFrameStack(make_vec_env(Line), 2), "VecFrameStack"),
    ],
)
def test_envs_that_cannot_work_are_refused(make_env, message):
    with pytest.raises(ValueError, match=message):
        tiny_vds(make_env()).learn(1)


def test_a_refusal_leaves_the_workers_alive():
    env = in_subprocesses(BitFlippingEnv)
    with pytest.raises(ValueError, match="sample_goals"):
        tiny_vds(env)
    assert len(env.reset()["desired_goal"]) == 2
    env.close()


@pytest.mark.parametrize("method", ["sample_goals", "set_goal", "compute_reward"])
def test_the_missing_method_is_named(method, monkeypatch):
    monkeypatch.delattr(Line, method)
    with pytest.raises(ValueError, match=rf"Line lacks {method}[.(]"):
        tiny_vds()


def test_a_goal_that_does_not_take_effect_is_refused():
    env = wrappers.TransformObservation(Line(), lambda obs: {key: 2 * part for key, part in obs.items()}, None)
    for broken in (env, line_with(set_goal=lambda goal: None)):
        with pytest.raises(ValueError, match="set_goal must replace"):
            tiny_vds(broken).learn(1)


@pytest.mark.parametrize(
    "argument",
    [
        dict(n_members=1),
        dict(n_candidates=0),
        dict(ensemble_delay=0.5),
        dict(ensemble_hindsight="no"),
        dict(disagreement="stdev"),
        dict(n_steps=3),
        dict(prioritized_replay=True),
        dict(replay_buffer_class=DictReplayBuffer),
        dict(n_candidate=3),
    ],
    ids=str,
)
def test_bad_arguments_are_named(argument):
    with pytest.raises(ValueError, match=next(iter(argument))):
        tiny_vds(**argument)


def test_sb3s_hindsight_settings_carry_over():
    buffer = tiny_vds(replay_buffer_class=HerReplayBuffer, replay_buffer_kwargs=dict(n_sampled_goal=1)).replay_buffer
    assert (type(buffer), buffer.her_ratio) == (HindsightReplayBuffer, 0.5)


def test_a_loaded_buffer_takes_the_models_motion_share(tmp_path):
    earlier = tiny_vds().learn(20)
    del earlier.replay_buffer.motion_share  # as in a file of format 1
    earlier.save_replay_buffer(tmp_path / "replay")
    model = tiny_vds(replay_buffer_kwargs=dict(motion_share=0.8))
    model.load_replay_buffer(tmp_path / "replay")
    assert (model.replay_buffer.size(), model.replay_buffer.motion_share) == (20, 0.8)


def test_a_diverged_ensemble_is_named():
    model = tiny_vds()
    model.ensemble.members[0].qf0.output_bias.fill_(np.nan)
    with pytest.raises(NonFiniteError, match="value of a goal"):
        model.learn(1)


@pytest.mark.filterwarnings("ignore:.*replay buffer is empty")
def test_loads_without_an_env_and_trains_once_it_has_one(tmp_path):
    model = tiny_vds(VecNormalize(make_vec_env(short_maze, 2)), n_members=2, disagreement="variance").learn(40)
    model.save(tmp_path / "model")
    model.save_checkpoint(tmp_path / "checkpoints")
    maze = short_maze().unwrapped
    obs, goals = maze.reset(seed=0)[0], maze.sample_goals(20)
    assert model.ensemble_values(obs, goals).std(0).any()
    for loaded in (VDS.load_checkpoint(tmp_path / "checkpoints"), VDS.load(tmp_path / "model")):
        assert loaded.replay_buffer is None and loaded.env is None
        np.testing.assert_array_equal(loaded.predict(obs, deterministic=True)[0], model.predict(obs, deterministic=True)[0])
        np.testing.assert_array_equal(loaded.ensemble_values(obs, goals), model.ensemble_values(obs, goals))
    loaded.set_env(VecNormalize(make_vec_env(short_maze, 2)))
    assert loaded.learn(20, reset_num_timesteps=False)._n_updates > model._n_updates
    assert VDS.load(tmp_path / "model", disagreement="uniform").disagreement == "uniform"


@pytest.mark.slow
def test_resumes_exactly_in_a_new_process(tmp_path):
    unbroken = {}
    for name, run in RUNS.items():
        env, arguments = run()
        tiny_vds(env, **arguments).learn(N_BEFORE).save_checkpoint(tmp_path / name)
        env.close()
        env, arguments = run()
        unbroken[name] = outcome(tiny_vds(env, **arguments).learn(N_BEFORE + N_AFTER))
    assert json.loads(run_python("-m", "tests.algorithms.goal_runs", tmp_path)) == unbroken


@pytest.mark.slow
def test_the_zoo_trains_evaluates_and_replays(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run = "--algo vds --env MaxEnt/MazeB-v0 -f logs"
    small = "n_envs:2 learning_starts:100 buffer_size:400 batch_size:8 disagreement:variance"
    monkeypatch.setattr(sys, "argv", f"train {run} -n 120 --eval-freq 120 --eval-episodes 1 --hyperparams {small}".split())
    train()
    assert "Success rate" in capsys.readouterr().out
    assert VDS.load("logs/vds/MaxEnt-MazeB-v0_1/MaxEnt-MazeB-v0.zip").ensemble.optimizer.state
    monkeypatch.setattr(sys, "argv", f"enjoy {run} --no-render -n 50".split())
    enjoy()
    assert "Success rate" in capsys.readouterr().out


def test_the_plot_shows_the_disagreement_and_the_latest_goals(tmp_path):
    model = tiny_vds(make_vec_env(short_maze, 2), buffer_size=24, learning_starts=100).learn(36)
    snapshot = curriculum_snapshot(model, n_goals=2)
    np.testing.assert_array_equal(snapshot.goals, model.env.get_attr("goal"))
    maze = model.env.envs[0].unwrapped
    np.testing.assert_array_equal(np.isnan(snapshot.spread[::4, ::4]), maze.walls)
    goal = np.array([5.5, 30.5]) / 26 - 1
    assert snapshot.spread[5, 30] == pytest.approx(model.ensemble_values(maze.reset()[0], [goal]).std(), abs=1e-6)

    figure = plot_curriculum([snapshot, snapshot])
    np.testing.assert_array_equal(figure.axes[1].collections[0].get_offsets(), snapshot.goals[:, ::-1])
    figure.savefig(tmp_path / "curriculum.png")
    with pytest.raises(ValueError, match="MazeA"):
        curriculum_snapshot(tiny_vds())
