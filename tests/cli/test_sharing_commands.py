import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image
from sb3_contrib import TQC
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent import DIAYN, SAC, SQL, VDS, HierarchicalSAC, ValueSAC, compose
from sb3_maxent.cli import main
from sb3_maxent.saving.finding import open_model
from sb3_maxent.saving.run_folder import locate_model

ENV_ID = "MaxEnt/MultiGoal-v0"
SMALL = dict(buffer_size=50, policy_kwargs=dict(net_arch=[8]))
LOCAL_PACKAGE = """
import gymnasium as gym

gym.register("Local-v0", "gymnasium.envs.classic_control:PendulumEnv", max_episode_steps=3)


class Bonus(gym.RewardWrapper):
    def reward(self, reward):
        return reward + 100 * self.unwrapped.g
"""


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train(algo, env_id, *flags, hyperparams=()):
    small = ["learning_starts:10", "batch_size:4", "buffer_size:50", "n_envs:1", "policy_kwargs:dict(net_arch=[8])"]
    main(["train", "--algo", algo, "--env", env_id, "-n", "12", "--seed", "0", *flags, "-params", *small, *hyperparams])
    return Path("logs", algo, f"{env_id.replace('/', '-')}_1")


def test_a_zip_tells_its_class():
    lower = SAC("LatentSpacePolicy", ENV_ID, **SMALL)
    for model in [
        lower,
        *(algorithm("MlpPolicy", ENV_ID, **SMALL) for algorithm in (SQL, ValueSAC, DIAYN)),
        HierarchicalSAC("MlpPolicy", ENV_ID, lower_level=lower, **SMALL),
        VDS("MultiInputPolicy", "MaxEnt/MazeA-v0", **SMALL),
        compose([lower, lower], gradient_steps=0),
    ]:
        model.save("model")
        assert type(open_model("model")) is type(model)


def test_a_run_falls_back_on_what_it_has_saved():
    run = train("sql", ENV_ID, "--save-freq", "6", "--eval-freq", "12", "--eval-episodes", "1", hyperparams=["normalize:True"])
    obs, final = np.float32([[3, -2]]), open_model(run)
    for name in ("MaxEnt-MultiGoal-v0.zip", "best_model.zip", "rl_model_12_steps.zip", "rl_model_6_steps.zip"):
        assert locate_model(run) == run / name
        (run / name).unlink()
    assert locate_model(run) == run / "checkpoints"
    assert open_model(run).q_values(obs, obs / 3) == final.q_values(obs, obs / 3)


def test_the_zoos_own_sac_gets_its_normalization():
    run = train("sac", "Pendulum-v1", hyperparams=["normalize:True"])
    assert open_model(run)._normalizer.obs_rms.count > 12


def test_our_zip_never_takes_the_normalization_of_the_run_that_it_lies_in():
    run = train("sac_maxent", "Pendulum-v1", hyperparams=["normalize:True"])
    main(["compose", str(run), "--gradient-steps", "1", "-o", str(run)])
    obs, actions = np.ones(3, np.float32), np.zeros(1, np.float32)
    composed = open_model(run / "composed.zip")
    assert composed.q_values(obs, actions) == pytest.approx(open_model(run).q_values(obs, actions), rel=1e-4)


def test_a_contrib_model_is_named_as_foreign():
    TQC("MlpPolicy", "Pendulum-v1", **SMALL).save("tqc")
    with pytest.raises(ValueError, match="not a maximum-entropy model"):
        open_model("tqc")


def test_video_uses_the_runs_package_arguments_and_wrappers(capsys, monkeypatch):
    Path("local_package.py").write_text(LOCAL_PACKAGE)
    with monkeypatch.context() as patch:
        patch.syspath_prepend(".")
        flags = ["--gym-packages", "local_package", "--env-kwargs", "g:2.0", "--save-freq", "12"]
        run = train("sql", "Local-v0", *flags, hyperparams=["env_wrapper:'local_package.Bonus'", "frame_stack:2"]).resolve()
    del sys.modules["local_package"], gym.registry["Local-v0"]
    monkeypatch.chdir(run)

    def video_return(*arguments):
        capsys.readouterr()
        main(["video", ".", *arguments])
        return float(capsys.readouterr().out.split("Return ")[1].split()[0])

    # Each of the three steps costs Pendulum at most 17.
    assert 550 < video_return() < 600 and (run / "video.mp4").is_file()
    assert 1450 < video_return("--env-kwargs", "g:5", "-o", "new/short.gif") < 1500
    with Image.open(run / "new" / "short.gif") as gif:
        assert gif.n_frames == 4
    del sys.modules["local_package"], gym.registry["Local-v0"]


def test_video_of_one_skill_of_a_zip(capsys):
    model = DIAYN("MlpPolicy", ENV_ID, **SMALL)
    model.save("skills")
    main(["video", "skills", "--env", ENV_ID, "--env-kwargs", "max_episode_steps:2", "--skill", "5", "--seed", "3"])
    env, model.skill = model._wrap_env(gym.make(ENV_ID, max_episode_steps=2)), 5
    env.seed(3)
    assert f"Return {evaluate_policy(model, env, 1)[0]:.2f} in 2 steps.\nWrote skills_skill5.mp4" in capsys.readouterr().out


@pytest.mark.slow
def test_export_of_a_run_that_has_only_a_checkpoint(capsys):
    onnxruntime = pytest.importorskip("onnxruntime")
    wrapper = "env_wrapper:'gymnasium.wrappers.FlattenObservation'"
    run = train("sql", "Pendulum-v1", "--save-freq", "12", hyperparams=["normalize:True", wrapper])
    model = SQL.load(run / "Pendulum-v1.zip")
    normalizer = VecNormalize.load(run / "Pendulum-v1" / "vecnormalize.pkl", model._wrap_env(gym.make("Pendulum-v1")))
    for file in [*run.glob("*.zip"), run / "Pendulum-v1" / "vecnormalize.pkl"]:
        file.unlink()
    main(["export", str(run)])

    obs = np.random.default_rng(0).normal(size=(20, 3)).astype(np.float32)
    (actions,) = onnxruntime.InferenceSession(run / "policy.onnx").run(["action"], {"observation": obs})
    np.testing.assert_allclose(actions, model.predict(normalizer.normalize_obs(obs), deterministic=True)[0], rtol=0, atol=1e-4)
    assert "env_wrapper must also be applied" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("video nowhere", "does not exist. Pass"),
        ("export nowhere", "does not exist. Pass"),
        ("video logs", "or a run such as logs/sql/Pendulum-v1_1"),
        ("video logs/sql/Pendulum-v1_1", "holds no model yet"),
        ("video notes.txt", "is not a saved model"),
        ("video model", "Name it with --env"),
        ("video model --env Pendulm-v1", "Did you mean: `Pendulum`"),
        ("video model --env Pendulum-v1 --gym-packages absent", "absent is missing"),
        ("video model --env Pendulum-v1 --env-kwargs gravity:2", "Check the env's arguments"),
        ("video model --env CartPole-v1", "Use the environment and the wrappers"),
        ("video model --env Pendulum-v1 -o model.zip", "ends in .mp4 or .gif"),
        ("export model", "pip install onnx onnxscript onnxruntime"),
    ],
)
def test_a_mistake_gets_one_line(command, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    Path("notes.txt").write_text("Not a model")
    (settings := Path("logs/sql/Pendulum-v1_1/Pendulum-v1")).mkdir(parents=True)
    (settings / "args.yml").write_text("env: Pendulum-v1")
    SQL("MlpPolicy", "Pendulum-v1", **SMALL).save("model")
    with pytest.raises(SystemExit, match=message) as stop:
        main(command.split())
    assert "\n" not in stop.value.code


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("plot model --n-rollouts 1", "multigoal.png"),
        ("plot model --state 0 0 --axes 0 -o mine.svg", "mine.svg"),
        (f"video model --env {ENV_ID} -n 1 -o mine.gif", "mine.gif"),
        ("compose model model --gradient-steps 0", "composed.zip"),
        pytest.param("export model", "model.onnx", marks=pytest.mark.slow),
    ],
)
def test_a_command_replaces_a_file_only_when_told_to(command, output):
    if output.endswith(".onnx"):
        pytest.importorskip("onnxscript")
    SQL("MlpPolicy", ENV_ID, **SMALL).learn(2).save("model")
    Path(output).write_bytes(b"mine")
    with pytest.raises(SystemExit, match=f"{output} exists.*--overwrite"):
        main(command.split())
    assert Path(output).read_bytes() == b"mine"
    main([*command.split(), "--overwrite"])
    assert Path(output).stat().st_size > 1000
