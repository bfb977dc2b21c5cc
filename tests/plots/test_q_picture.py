"""The picture of Q and the policy's samples, for any model."""

from pathlib import Path

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from matplotlib.figure import Figure
from matplotlib.image import imread
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from sb3_maxent import DIAYN, SAC, SQL, HierarchicalSAC, LatentSpacePolicy, ValueSAC, compose
from sb3_maxent.algorithms.inspection import Mode
from sb3_maxent.cli import main
from sb3_maxent.plots import plot_q_along_episode, plot_q_at_states
from tests.masked_task import MaskedEnv
from tests.tasks import SpacesEnv, box

IMAGE = spaces.Box(0, 255, (36, 36, 3), np.uint8)
MULTIGOAL = "MaxEnt/MultiGoal-v0"


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(env, algorithm=SAC, policy="MlpPolicy", **kwargs):
    return algorithm(policy, env, policy_kwargs=dict(net_arch=[8]), buffer_size=20, seed=0, device="cpu", **kwargs)


def panels(figure):
    """The panels of Q, without the rewards and the histograms' own axes."""
    return [ax for ax in figure.axes if ax.get_xlabel().startswith("action")]


def bowl(action_space, peak, samples):
    """A model whose Q falls with the distance from ``peak``, and whose policy takes these actions in turn."""
    model = make(SpacesEnv(box(1), action_space))
    model.q_values = lambda obs, actions, **_: -np.square(actions - peak).reshape(len(actions), -1).sum(axis=-1)
    model.sample_actions = lambda obs, n, **_: np.resize(samples, (n, *action_space.shape))
    return model


def test_each_line_is_a_slice_through_the_best_sample():
    model = bowl(box(3, 2), peak=[1, -1, 0], samples=[[-2, 2, 2], [1, -1, 0.5]])
    first, _, third = panels(plot_q_at_states(model, [[0]]))
    x = np.linspace(-2, 2, 201)
    np.testing.assert_allclose(first.lines[0].get_data(), [x, -((x - 1) ** 2) - 0.25])
    np.testing.assert_allclose(third.lines[0].get_data(), [x, -(x**2)])


def test_two_axes_share_a_plane_in_the_order_asked_for():
    figure = plot_q_at_states(bowl(box(3), peak=[0.5, 0, -0.25], samples=[0.1, 0.2, 0.3]), [[0]], axes=[2, 0])
    (plane,) = panels(figure)
    assert (plane.get_xlabel(), plane.get_ylabel()) == ("action[2]", "action[0]")
    assert plane.collections[0].get_paths()[-1].contains_point((-0.25, 0.5))
    assert plane.collections[-1].get_offsets()[0].tolist() == [0.3, 0.1]
    assert "2 of 3 action axes" in figure.legends[0].get_title().get_text()


@pytest.mark.parametrize(("axes", "places"), [([2, 0], [(0.5, 1), (2, -2)]), ([0], [(1, -0.25), (-2, -9.25)])])
def test_several_modes_are_labelled_with_their_shares(axes, places):
    model = bowl(box(3, 2), peak=[1, -1, 0], samples=[[-2, 2, 2], [1, -1, 0.5]])
    modes = [Mode(np.array([1, -1, 0.5]), 0.5, 0.0), Mode(np.array([1, 2, 0.5]), 0.2, 0.0)]
    modes.append(Mode(np.array([-2, 2, 2]), 0.3, 0.0))
    model.modes = lambda obs, **_: modes
    (panel,) = panels(plot_q_at_states(model, [[0]], axes))
    assert [label.get_text() for label in panel.texts] == ["70%", "30%"]
    np.testing.assert_allclose([label.xy for label in panel.texts], places)
    modes.pop()
    assert not panels(plot_q_at_states(model, [[0]], axes))[0].texts


def test_discrete_actions_get_a_value_and_a_share_each():
    values, shares = plot_q_at_states(bowl(spaces.Discrete(3, start=-1), peak=1, samples=[1, 1, 1, -1]), [[0]]).axes
    assert values.lines[0].get_xydata().tolist() == [[-1, -4], [0, -1], [1, 0]]
    assert [bar.get_height() for bar in shares.patches] == pytest.approx([0.25, 0, 0.75])


@pytest.mark.parametrize(
    ("algorithm", "policy", "observation_space", "action_space", "names"),
    [
        (SQL, "CnnPolicy", IMAGE, box(1), ["action"]),
        (SQL, "MultiInputPolicy", spaces.Dict(image=IMAGE, n=spaces.Discrete(3)), spaces.Discrete(70), ["action"]),
        (SAC, "MlpPolicy", spaces.Discrete(4), spaces.MultiBinary((1, 2)), ["action[0][0]", "action[0][1]"]),
        (ValueSAC, "MlpPolicy", box(2), box(10), [f"action[{index}]" for index in range(8)]),
        (DIAYN, "MlpPolicy", box(2), spaces.Box(np.float32([1, 0]), np.float32([1, 2])), ["action[1]"]),
        (SAC, "MlpPolicy", box(2), spaces.Dict(a=box(2), b=spaces.Discrete(2)), ["action['b']", "action['a'][0]"]),
    ],
)
def test_any_spaces_are_drawn(algorithm, policy, observation_space, action_space, names):
    env = SpacesEnv(observation_space, action_space, horizon=2)
    assert [ax.get_xlabel() for ax in panels(plot_q_along_episode(make(env, algorithm, policy), env, steps=[1]))] == names


def test_hierarchies_and_composed_policies_are_drawn_over_the_env_s_actions():
    env = SpacesEnv(box(2), box(1, 3), horizon=2)
    hierarchy = make(env, HierarchicalSAC, LatentSpacePolicy, lower_level=make(env, policy=LatentSpacePolicy))
    for model in (hierarchy, compose([make(env, SQL), make(env, SQL)], gradient_steps=1, observations=np.zeros((4, 2)))):
        assert panels(plot_q_along_episode(model, env, steps=[0]))[0].lines[0].get_xdata()[[0, -1]].tolist() == [-3, 3]


def test_a_state_is_drawn_with_its_own_mask_and_memory():
    env = MaskedEnv(box(2), spaces.Discrete(6))
    model = make(env, SQL, "MlpLstmPolicy", action_masking=True)
    (panel,) = panels(plot_q_along_episode(model, env, steps=[2]))
    memory = None
    for obs, mask, action in env.steps[:2]:
        memory = model.remember(obs, action, state=memory, action_masks=mask)
    obs, mask, _ = env.steps[2]
    allowed = np.flatnonzero(mask)
    np.testing.assert_allclose(
        panel.lines[0].get_data(), [allowed, model.q_values(obs, allowed, state=memory, action_masks=mask)]
    )
    assert panel.lines[1].get_ydata().item() == panel.lines[0].get_ydata().max()
    assert panel.lines[-1].get_xdata().tolist() == np.flatnonzero(~mask).tolist() != []


def test_a_normalized_stack_of_frames_is_played_as_in_training():
    def stacked(wrap):
        return VecFrameStack(wrap(DummyVecEnv([lambda: SpacesEnv(box(2, 50), box(1))])), 2)

    model = make(trained_in := stacked(VecNormalize)).learn(10)
    model.get_vec_normalize_env().training = False
    rewards = plot_q_along_episode(model, stacked(lambda env: env), steps=[0], seed=3).axes[0].lines[0].get_ydata()
    trained_in.seed(3)
    obs = trained_in.step(model.predict(trained_in.reset(), deterministic=True)[0])[0]
    assert rewards[1] == pytest.approx(model.predict(obs, deterministic=True)[0].item(), abs=1e-6)


def test_the_picture_depends_on_its_seed_and_leaves_no_trace():
    def dots(seed):
        return panels(plot_q_along_episode(model, env, steps=[1], seed=seed))[0].collections[-1].get_offsets().tolist()

    model = make(env := SpacesEnv(box(2), box(2), horizon=2))
    rng_state = th.get_rng_state()
    assert dots(0) == dots(0) != dots(1)
    assert th.equal(th.get_rng_state(), rng_state)


def test_what_cannot_be_drawn_is_refused_with_its_reason():
    env = SpacesEnv(box(1), spaces.Box(np.float32([1, 0]), np.float32([1, 2])), horizon=2)
    model = make(env)
    for arguments, message in [
        (dict(steps=[2]), "episode of 2 steps, a step must be a whole number from 0 to 1"),
        (dict(axes=[2]), "from 0 to 1, not 2"),
        (dict(axes=[1, 1]), "only once"),
        (dict(axes=[0]), r"action\[0\] is always 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            plot_q_along_episode(model, env, **arguments)
    for other, message in [
        (make(env, policy="MlpLstmPolicy"), "depends on the episode so far"),
        (make(MaskedEnv(box(1), spaces.Discrete(2)), action_masking=True), "obeys action masks"),
        (bowl(box(1), peak=np.nan, samples=[0]), "not finite"),
    ]:
        with pytest.raises(ValueError, match=message):
            plot_q_at_states(other, [[0]])


def train(algo, env_id, *hyperparams):
    main([*f"train --algo {algo} --env {env_id} -n 2 --eval-freq -1 --hyperparams".split(), *hyperparams])


def test_the_command_draws_the_newest_run_of_any_task(capsys):
    train("sql", "CartPole-v1", "buffer_size:20", "frame_stack:2")
    main(["plot", "logs", "--steps", "1"])
    assert imread("logs/sql/CartPole-v1_1/q_function.png").std() > 0
    assert "Drew logs/sql/CartPole-v1_1/CartPole-v1.zip" in capsys.readouterr().out.replace("\\", "/")


def test_the_command_chooses_the_picture(monkeypatch):
    def drawn(arguments):
        main(["plot", *arguments.split()])
        figure, path = saved.pop()
        return path.name, [ax.get_title() for ax in figure.axes if ax.get_title()][-1]

    saved = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, path: saved.append((figure, path)))
    make(MULTIGOAL).save("goals")
    make(MULTIGOAL, policy="MlpLstmPolicy").save("memory")
    make(SpacesEnv(box(2), box(2)), DIAYN).save("other")
    assert drawn("--state 1 2 goals --n-rollouts 1") == ("multigoal.png", "A: Q and samples at (1, 2)")
    assert drawn("goals --state 1 2 --axes 0") == ("q_function.png", "State (1, 2)")
    assert drawn(f"memory --env {MULTIGOAL} -n 1") == ("q_function.png", "Step 0")
    assert drawn("other --state 1 2 --skill 3") == ("q_function_skill3.png", "State (1, 2)")


@pytest.mark.parametrize(
    ("observation_space", "arguments", "message"),
    [
        (box(3), "--state 1 2", "needs 3 finite"),
        (box(1), "--state nan", "needs 1 finite"),
        (spaces.Discrete(3), "--state 1.5", "no observation of Discrete"),
        (spaces.Dict(a=box(1)), "--state 1", "cannot give a Dict"),
        (box(1), "--state 1 --n-rollouts 5", "belongs to MultiGoal"),
        (box(1), "--state 1 --steps 5", "--steps has no effect"),
        (box(1), "--state x", "could not convert"),
        (box(1), "--env Pendulum-v1", "that it was trained with"),
    ],
)
def test_a_wrong_flag_is_named(observation_space, arguments, message, capsys):
    policy = "MultiInputPolicy" if isinstance(observation_space, spaces.Dict) else "MlpPolicy"
    make(SpacesEnv(observation_space, box(1)), policy=policy).save("model")
    with pytest.raises(SystemExit) as stop:
        main(["plot", "model", *arguments.split()])
    assert message in f"{stop.value.code}{capsys.readouterr().err}"


def test_a_baseline_has_no_q_function():
    Path("run/Task-v0").mkdir(parents=True)
    Path("run/Task-v0/args.yml").write_text("{algo: cem, env: Task-v0}")
    Path("run/Task-v0.zip").touch()
    with pytest.raises(SystemExit, match="cem, which learns no Q-function"):
        main(["plot", "run"])
