"""What ``learn`` does on a model that has trained before, and what ``save`` and checkpoints hold."""

import json
import threading
import zipfile

import numpy as np
import pytest
import torch as th
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.utils import LinearSchedule

from sb3_maxent import SAC
from sb3_maxent.saving.checkpoints import checkpoint_paths
from tests.saving.runs import AtStep, short_pendulum, tiny_model, weights

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def load(folder, **kwargs):
    return SAC.load_checkpoint(folder, env=short_pendulum(), device="cpu", **kwargs)


def test_a_checkpoint_asked_for_in_mid_step_waits_for_the_updates(tmp_path):
    unbroken = tiny_model(train_freq=4).learn(40, AtStep(21, lambda model: model.save_checkpoint(tmp_path)))
    model = load(tmp_path)
    assert (model.num_timesteps, model.replay_buffer.size(), model.remaining_timesteps) == (24, 24, 16)
    assert weights(model.learn(16, reset_num_timesteps=False)) == weights(unbroken)


def test_a_schedule_keeps_the_runs_length_over_several_calls_but_not_into_a_new_run(tmp_path):
    unbroken = tiny_model(learning_rate=LinearSchedule(1e-2, 0.0, 1.0))
    unbroken.learn(40, AtStep(20, lambda model: model.save_checkpoint(tmp_path)))
    model = load(tmp_path).learn(5, reset_num_timesteps=False).learn(15, reset_num_timesteps=False)
    assert weights(model) == weights(unbroken)
    assert load(tmp_path).learn(10)._current_progress_remaining == 0


def test_random_numbers_drawn_after_loading_do_not_matter_but_a_new_seed_does(tmp_path):
    unbroken = tiny_model().learn(30, AtStep(20, lambda model: model.save_checkpoint(tmp_path)))
    model, reseeded = load(tmp_path), load(tmp_path)
    th.rand(1), np.random.rand()
    assert weights(model.learn(10, reset_num_timesteps=False)) == weights(unbroken)
    reseeded.set_random_seed(1)
    assert weights(reseeded.learn(10, reset_num_timesteps=False)) != weights(unbroken)


def test_a_checkpoint_before_the_first_step_continues_exactly(tmp_path):
    unbroken = tiny_model()
    unbroken.save_checkpoint(tmp_path)
    unbroken.learn(20)
    assert weights(load(tmp_path).learn(20, reset_num_timesteps=False)) == weights(unbroken)


@pytest.mark.parametrize("by_error", [False, True])
def test_a_run_stopped_in_mid_step_resumes_with_a_new_episode(tmp_path, by_error):
    model = tiny_model()
    if by_error:
        with pytest.raises(ZeroDivisionError):
            model.learn(40, AtStep(20, lambda model: 1 / 0))
        model.save_checkpoint(tmp_path)
    else:
        model.learn(40, AtStep(20, lambda model: model.save_checkpoint(tmp_path) or False))
    with pytest.warns(UserWarning, match="middle of a step"):
        model = load(tmp_path)
    model.learn(13, reset_num_timesteps=False)
    assert np.flatnonzero(model.replay_buffer.dones).tolist() == [12, 19 + 12]


@pytest.mark.parametrize("reset_num_timesteps", [False, True])
def test_continuing_a_zip_on_an_empty_buffer_warns(tmp_path, reset_num_timesteps):
    tiny_model().learn(20).save(tmp_path / "model")
    model = SAC.load(tmp_path / "model", env=short_pendulum())
    with pytest.warns(UserWarning, match="replay buffer is empty.*save_checkpoint"):
        model.learn(2, reset_num_timesteps=reset_num_timesteps)


def test_learning_again_leaves_a_compact_buffer_as_it_was():
    model = tiny_model(optimize_memory_usage=True).learn(5).learn(5)
    assert model.optimize_memory_usage
    assert model.replay_buffer.size() == 10
    assert not model.replay_buffer.dones.any()


def test_a_her_model_predicts_without_an_env_or_a_buffer(tmp_path):
    env = BitFlippingEnv(n_bits=4, continuous=True, max_steps=4)
    model = tiny_model(env, policy="MultiInputPolicy", replay_buffer_class=HerReplayBuffer).learn(20)
    model.save(tmp_path / "her")
    model.save_checkpoint(tmp_path)
    obs, _ = env.reset()
    for loaded in (SAC.load(tmp_path / "her"), SAC.load_checkpoint(tmp_path)):
        assert loaded.replay_buffer is None
        assert np.array_equal(loaded.predict(obs, deterministic=True)[0], model.predict(obs, deterministic=True)[0])


def test_extras_and_custom_objects(tmp_path):
    tiny_model(learning_rate=lambda progress: 1.0).save_checkpoint(tmp_path, extras={"level": (3, "hard")})
    model = load(tmp_path, custom_objects={"learning_rate": 0.5})
    assert model.checkpoint_extras == {"level": (3, "hard")}
    assert model.lr_schedule(1.0) == 0.5


class Notebook(ReplayBuffer):
    """A buffer with state of its own that is no NumPy array."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.rng, self.draws, self.total = np.random.default_rng(), [], th.zeros(())

    def add(self, *args):
        super().add(*args)
        self.draws.append(self.rng.random())
        self.total += 1


def test_a_buffers_own_lists_tensors_and_generators_travel(tmp_path):
    model = tiny_model(replay_buffer_class=Notebook).learn(3)
    model.save_checkpoint(tmp_path)
    unbroken, resumed = (each.learn(2, reset_num_timesteps=False).replay_buffer for each in (model, load(tmp_path)))
    assert (resumed.draws, resumed.total) == (unbroken.draws, 5)


def test_observations_and_counters_are_not_pickled(tmp_path):
    tiny_model().learn(20).save_checkpoint(tmp_path)
    pickled = json.loads((checkpoint_paths(tmp_path)[0] / "pickled.json").read_text())
    assert "policy_class" in pickled
    assert not pickled.keys() & {"_last_obs", "_last_original_obs", "ep_info_buffer", "num_timesteps"}


def test_save_names_its_zip_as_sb3_does_and_writes_through_a_link(tmp_path):
    model = tiny_model()
    (tmp_path / "latest.zip").symlink_to(tmp_path / "target.zip")
    for name in ("new/folder/model", "model.v2", "latest"):
        model.save(str(tmp_path / name))
    assert all(zipfile.is_zipfile(tmp_path / name) for name in ("new/folder/model.zip", "model.v2", "target.zip"))
    assert (tmp_path / "latest.zip").is_symlink()


def test_a_failed_save_leaves_the_previous_zip(tmp_path):
    model = tiny_model()
    model.save(tmp_path / "model")
    before = (tmp_path / "model.zip").read_bytes()
    model.lock = threading.Lock()
    with pytest.raises(TypeError, match="pickle"):
        model.save(tmp_path / "model")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"model.zip": before}
