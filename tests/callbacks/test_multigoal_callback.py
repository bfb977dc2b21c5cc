import pandas as pd
import torch as th
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_maxent import SQL
from sb3_maxent.callbacks import MultiGoalCallback


def make_model():
    env = make_vec_env("MaxEnt/MultiGoal-v0", n_envs=3)
    return SQL("MlpPolicy", env, learning_starts=6, batch_size=8, buffer_size=99, policy_kwargs=dict(net_arch=[16]), seed=0)


def test_logs_the_picture_without_changing_the_training(tmp_path):
    undisturbed = make_model().learn(27)
    model = make_model()
    model.set_logger(configure(str(tmp_path), ["stdout", "csv", "tensorboard"]))
    model.learn(27, callback=MultiGoalCallback(plot_freq=10, save_path=tmp_path / "pictures", n_rollouts=4))

    th.testing.assert_close(model.policy.state_dict(), undisturbed.policy.state_dict(), rtol=0, atol=0)
    assert {path.name for path in (tmp_path / "pictures").iterdir()} == {"multigoal_12.png", "multigoal_21.png"}
    assert [image.step for image in EventAccumulator(str(tmp_path)).Reload().Images("multigoal/picture")] == [12, 21]
    assert pd.read_csv(tmp_path / "progress.csv").filter(like="multigoal/share_").dropna().shape == (2, 4)


def test_the_picture_of_another_run_is_kept(tmp_path):
    (tmp_path / "multigoal_3.png").write_bytes(b"earlier")
    make_model().learn(3, MultiGoalCallback(plot_freq=3, save_path=tmp_path, n_rollouts=1))
    assert (tmp_path / "multigoal_3.png").read_bytes() == b"earlier"
    assert (tmp_path / "multigoal_3_2.png").read_bytes().startswith(b"\x89PNG")
