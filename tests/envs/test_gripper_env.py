import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

from sb3_maxent.envs.gripper import CLOSE, OPEN, RAIL_END, REACH, SLOW, GripperEnv
from sb3_maxent.saving.layers import capture_layer, restore_layer
from sb3_maxent.saving.plain_data import from_bytes, to_bytes

ENV_ID = "MaxEnt/Gripper-v0"


def make_at(**state):
    env = GripperEnv(render_mode="rgb_array")
    env.reset(seed=0)
    vars(env).update(dict(position=0.0, velocity=0.0, object=0.5, target=-0.5) | state)
    return env


def act(force=0.0, grip=OPEN):
    return {"arm": np.array([force], dtype=np.float32), "grip": grip}


def error_and_holding(obs):
    position, item, target, holding = obs["sensors"].tolist()
    return (target if holding else item) - position, bool(holding)


def pd_action(obs, velocity, queue):
    """Steer the state that the queued forces will lead to, and change the grip when near and slow."""
    error, holding = error_and_holding(obs)
    changes = abs(error) < 0.99 * REACH and abs(velocity) < 0.99 * SLOW
    for force in queue:
        velocity = 0.99 * velocity + 0.2 * force
        error -= 0.2 * velocity
    return act(np.clip(3 * error - 3 * velocity, -1, 1), int(holding != changes))


def privileged_controller():
    return lambda obs: pd_action(obs, obs["simulator"][0], obs["simulator"][1:])


def remembering_controller():
    """Reads only the sensors. The velocity is a difference of positions, and the queue is its own last two forces."""
    positions, forces = [], [0.0, 0.0]

    def control(obs):
        positions.append(obs["sensors"][0])
        velocity = (positions[-1] - positions[-2]) / 0.2 if len(positions) > 1 else 0.5
        action = pd_action(obs, velocity, forces[-2:])
        forces.append(action["arm"].item())
        return action

    return control


def memoryless_controller(gain, push, brake=None, offset=0.0, reach=0.99 * REACH):
    """A saturated P law, bang-bang at a high gain. Nearer than ``offset``, it pushes away from its aim in order to brake."""

    def control(obs):
        error, holding = error_and_holding(obs)
        force = min(max(gain * (abs(error) - offset), -(brake or push)), push)
        return act(force if error > 0 else -force, int(holding != (abs(error) < reach)))

    return control


def success_rate(make_controller, n_episodes):
    env, successes = gym.make(ENV_ID), 0
    for seed in range(n_episodes):
        control, (obs, _), done = make_controller(), env.reset(seed=seed), False
        while not done:
            obs, _, terminated, truncated, info = env.step(control(obs))
            done = terminated or truncated
        assert info["is_success"] == terminated
        successes += terminated
    return successes / n_episodes


class Lenient(GripperEnv):
    """Keeps the grip as it is where the action's is forbidden."""

    def step(self, action):
        return super().step(action if self.action_masks()[action["grip"]] else action | {"grip": int(self.holding)})


@pytest.mark.filterwarnings("error")
def test_passes_the_checker_once_forbidden_actions_are_replaced():
    """The checker samples actions without regard to the mask, which the env itself refuses."""
    check_env(gym.make(gym.envs.registration.EnvSpec("Lenient-v0", Lenient), render_mode="rgb_array").unwrapped)


def test_a_force_is_clipped_and_acts_two_steps_later():
    env = make_at()
    hidden = [env.step(act(force))[0]["simulator"] for force in (7.0, -0.5, 0.0, 0.0)]
    np.testing.assert_allclose(hidden, [[0, 0, 1], [0, 1, -0.5], [0.2, -0.5, 0], [0.098, 0, 0]], atol=1e-7)
    assert env.position == pytest.approx(0.2 * (0.2 + 0.098))


def test_the_sensors_hide_the_velocity_and_the_queue():
    assert make_at(velocity=1.0, queue=[1.0, -1.0])._observe()["sensors"].tolist() == [0.0, 0.5, -0.5, 0.0]


@pytest.mark.parametrize("side", [-1, 1])
def test_the_fastest_run_stays_in_the_space_and_stops_at_the_end(side):
    env = make_at(position=-side * RAIL_END)
    assert all(env.step(act(side))[0] in env.observation_space for _ in range(20))
    assert (env.position, env.velocity) == (side * RAIL_END, 0.0)


@pytest.mark.parametrize(
    ("position", "holding", "mask"),
    [(-0.5, False, [True, False]), (0.4, False, [True, True]), (0.5, True, [False, True]), (-0.4, True, [True, True])],
)
def test_masks(position, holding, mask):
    env = make_at(position=position, holding=holding)
    assert env.action_masks().dtype == bool and env.action_masks().tolist() == mask


@pytest.mark.parametrize(("holding", "grip"), [(False, CLOSE), (True, OPEN), (False, 2), (True, -1)])
def test_a_forbidden_action_is_refused_and_changes_nothing(holding, grip):
    env = make_at(holding=holding)
    before = to_bytes(capture_layer(env))
    with pytest.raises(ValueError, match=f"grip={grip} is forbidden"):
        env.step(act(1.0, grip))
    assert to_bytes(capture_layer(env)) == before


@pytest.mark.parametrize(("velocity", "holds"), [(0.1, True), (-0.2, False)])
def test_only_a_slow_grasp_holds(velocity, holds):
    obs, *_ = make_at(position=0.45, velocity=velocity).step(act(grip=CLOSE))
    position, item, _, holding = obs["sensors"]
    assert holding == holds and item == (position if holds else 0.5)


@pytest.mark.parametrize(("velocity", "success"), [(0.1, True), (-0.2, False)])
def test_only_a_slow_release_succeeds(velocity, success):
    env = make_at(position=-0.45, object=-0.45, velocity=velocity, holding=True)
    _, reward, terminated, _, info = env.step(act(grip=OPEN))
    assert terminated is info["is_success"] is success and (reward == 10) == success
    assert not env.holding and env.object == -0.45


def test_the_reward_counts_the_work_that_is_left():
    assert make_at().step(act())[1] == -(2 + 0.5 + 1.0)
    assert make_at(holding=True, velocity=1.0).step(act(grip=CLOSE))[1] == pytest.approx(-(1 + 0.698 + 0.495))


def test_random_play_has_an_allowed_action_and_earns_nothing_before_success():
    env = gym.make(ENV_ID)
    env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(1000):
        mask = env.get_wrapper_attr("action_masks")()
        assert mask.any()
        obs, reward, terminated, truncated, _ = env.step(env.action_space.sample({"arm": None, "grip": mask.astype(np.int8)}))
        assert obs in env.observation_space and (terminated or reward <= -1)
        if terminated or truncated:
            env.reset()


@pytest.mark.parametrize("make_controller", [privileged_controller, remembering_controller])
def test_a_controller_that_knows_the_velocity_succeeds(make_controller):
    assert success_rate(make_controller, 50) == 1


@pytest.mark.parametrize("gain", [0.1, 0.3, 1, 100])
@pytest.mark.parametrize("push", [0.05, 0.2, 1])
def test_a_proportional_controller_fails(gain, push):
    assert success_rate(lambda: memoryless_controller(gain, push), 40) < 0.1


def tuned_memoryless_controller():
    """The best laws that an evolutionary search found, one for fetching the object and one for carrying it."""
    fetch, carry = memoryless_controller(20, 0.087, 0.739, 0.338), memoryless_controller(34, 0.103, 1, 0.372, reach=0.131)
    return lambda obs: (carry if obs["sensors"][3] else fetch)(obs)


def test_a_tuned_controller_without_memory_mostly_fails():
    assert success_rate(tuned_memoryless_controller, 200) < 0.45


def test_the_seed_sets_the_start():
    env = gym.make(ENV_ID)
    first, _ = env.reset(seed=1)
    env.step(act(1.0))
    assert data_equivalence(env.reset(seed=1)[0], first, exact=True)
    assert not data_equivalence(env.reset(seed=2)[0], first)


def test_a_checkpoint_captures_the_state():
    env, other = make_at(holding=True), make_at()
    env.step(act(0.7, CLOSE))
    restore_layer(other, from_bytes(to_bytes(capture_layer(env))))
    for _ in range(3):
        assert data_equivalence(env.step(act(grip=CLOSE)), other.step(act(grip=CLOSE)), exact=True)
    assert data_equivalence(env.reset(), other.reset(), exact=True)


def test_the_picture_shows_each_part_of_the_scene():
    frame = make_at().render()
    assert frame.shape == (128, 384, 3) and frame.dtype == np.uint8
    for change in (dict(position=RAIL_END), dict(object=1.0), dict(target=-1.0), dict(holding=True)):
        assert not np.array_equal(make_at(**change).render(), frame)
    assert GripperEnv().render() is None
