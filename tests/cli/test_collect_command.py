from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from rl_zoo3.utils import ALGOS, create_test_env, get_saved_hyperparams

from sb3_maxent import DIAYN, SQL
from sb3_maxent.cli import main
from sb3_maxent.datasets import open_dataset
from tests.datasets.examples import convert, needs_minari

SMALL = "n_envs:1 policy_kwargs:dict(net_arch=[8])"
OFF_POLICY = "learning_starts:10 batch_size:4 buffer_size:500"


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train(algo, env_id, hyperparams, flags=""):
    main(f"train --algo {algo} --env {env_id} -n 12 --seed 0 --eval-freq -1 {flags} -params {SMALL} {hyperparams}".split())
    return Path("logs", algo, f"{env_id.replace('/', '-')}_1")


def collect(run, flags, output="data.npz"):
    main(["collect", str(run), "-o", output, *flags.split()])
    return open_dataset(output)


@pytest.mark.parametrize(
    ("algo", "hyperparams"),
    [("sac_maxent", f"{OFF_POLICY} frame_stack:2"), ("sac", OFF_POLICY), ("ppo", "n_steps:8 batch_size:8 frame_stack:2")],
)
def test_the_data_is_raw_and_the_actions_are_those_of_the_zoos_enjoy(algo, hyperparams, capsys):
    run = train(algo, "Pendulum-v1", f"{hyperparams} normalize:True", "--env-kwargs max_episode_steps:5 g:3.0")
    data = collect(run, "-n 12 --deterministic --seed 3").arrays
    assert data["truncations"].nonzero()[0].tolist() == [4, 9, 11]
    assert f"Mean return {data['rewards'][:10].sum() / 2:.2f} +/- " in capsys.readouterr().out

    kwargs, (settings, statistics) = dict(max_episode_steps=5, g=3.0), get_saved_hyperparams(str(run / "Pendulum-v1"))
    venv = create_test_env("Pendulum-v1", 1, statistics, 3, None, False, settings, kwargs)
    model, seen, env = ALGOS[algo].load(run / "Pendulum-v1.zip", device="cpu"), venv.reset(), gym.make("Pendulum-v1", **kwargs)
    obs, _ = env.reset(seed=3)
    for row in range(12):
        actions, _ = model.predict(seen, deterministic=True)
        next_obs, reward, _, truncated, _ = env.step(actions[0])
        for key, value in dict(observations=obs, actions=actions[0], rewards=reward, next_observations=next_obs).items():
            np.testing.assert_allclose(data[key][row], value, atol=1e-5)
        seen, obs = venv.step(actions)[0], env.reset()[0] if truncated else next_obs


@needs_minari
def test_a_recurrent_run_with_masks_and_hybrid_actions_gives_a_minari_dataset():
    run = train("sac_lstm", "MaxEnt/Gripper-v0", "learning_starts:20 buffer_size:500 action_masking:True")
    data = collect(run, "--n-episodes 2", "gripper")
    result = convert(data, data.observation_space, data.action_space, needs_masks=True)
    assert (result.terminations | result.truncations).sum() == 2


def test_sb3s_hindsight_models_open_without_their_replay():
    Path("her.yml").write_text(
        "MaxEnt/MazeA-v0: {n_timesteps: 1, policy: MultiInputPolicy, replay_buffer_class: HerReplayBuffer}"
    )
    run = train("sac", "MaxEnt/MazeA-v0", "buffer_size:500", "--conf-file her.yml")
    assert collect(run, "-n 3").arrays["observations"]["desired_goal"].shape == (3, 2)


def test_samples_follow_the_seed_and_the_skill_and_data_is_replaced_only_on_request(capsys):
    DIAYN("MlpPolicy", "Pendulum-v1", buffer_size=9, policy_kwargs=dict(net_arch=[8])).save("model")
    variants = ["", "", "--seed 1", "--deterministic", "--skill 1"]
    actions = [collect("model", f"--env Pendulum-v1 -n 4 --overwrite {flags}").arrays["actions"] for flags in variants]
    assert [np.array_equal(actions[0], other) for other in actions[1:]] == [True, False, False, False]
    assert "No episode ended" in capsys.readouterr().out
    with pytest.raises(SystemExit, match=r"data\.npz exists\. .*--overwrite"):
        collect("model", "--env Pendulum-v1 -n 1e9")


@pytest.mark.parametrize(
    ("path", "flags", "message"),
    [
        ("nowhere", "", "does not exist"),
        ("model", "", "Name it with --env"),
        ("model", "--env CartPole-v1", "The model has the actions"),
        ("model", "--env Pendulum-v1 --seed -1", "seed must be"),
        ("model", "--env Pendulum-v1 --skill 1", "Only a DIAYN"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(path, flags, message):
    SQL("MlpPolicy", "Pendulum-v1", buffer_size=9, policy_kwargs=dict(net_arch=[8])).save("model")
    with pytest.raises(SystemExit, match=message) as stop:
        collect(path, flags)
    assert "\n" not in stop.value.code
    assert not Path("data.npz").exists()
