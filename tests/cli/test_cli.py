import subprocess
import sys
from pathlib import Path

import pytest
import stable_baselines3 as sb3
from matplotlib.image import imread

from sb3_maxent import SQL
from sb3_maxent.cli import COMMANDS, main

ENV_ID = "MaxEnt/MultiGoal-v0"


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("arguments", [[], ["-h"], *([command, "--help"] for command in COMMANDS)])
def test_help_loads_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "sb3_maxent", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stdout.startswith("usage: sb3-maxent")
    assert not {"torch", "pandas", "matplotlib", "distributed"} & {line.split()[-1] for line in result.stderr.splitlines()}


@pytest.mark.parametrize("command", ["train", "enjoy"])
def test_the_zoos_own_help_lists_our_algorithms(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--zoo-help"])
    assert "sac_maxent" in capsys.readouterr().out


@pytest.mark.parametrize("command", ["train -i none.zip", "train --conf-file none.yml", "enjoy -f none"])
def test_the_zoos_commands_name_a_wrong_path(command):
    with pytest.raises(SystemExit, match=r"none\S* does not exist"):
        main(command.split())


def test_plot_takes_a_folder_of_checkpoints():
    SQL("MlpPolicy", ENV_ID, buffer_size=50, policy_kwargs=dict(net_arch=[8])).learn(4).save_checkpoint("saved")
    main(["plot", "saved", "--n-rollouts", "2"])
    assert imread("multigoal.png").size


def test_plot_takes_the_newest_run_of_a_log_folder(capsys):
    train = f"train --env {ENV_ID} -n 12 --hyperparams learning_starts:10 batch_size:4"
    main(f"{train} --algo sql".split())
    main(f"{train} normalize:True --algo sac_maxent".split())
    main(["plot", "logs", "--n-rollouts", "3", "--state", "-1", "2.5"])

    run = Path("logs/sac_maxent/MaxEnt-MultiGoal-v0_1")
    assert capsys.readouterr().out.endswith(f"Wrote {run / 'multigoal.png'}\n")
    assert imread(run / "multigoal.png").std() > 0


def test_plot_takes_a_zip():
    SQL("MlpPolicy", ENV_ID).save("model")
    main(["plot", "model", "-o", "new/picture.svg", "--n-rollouts", "3"])
    assert "<svg" in Path("new/picture.svg").read_text()


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("nowhere", "does not exist. Pass"),
        (".", "is not the folder of a Zoo run. Pass"),
        ("notes.txt", "is not a saved model. Pass"),
        ("ppo.zip", "not a maximum-entropy model"),
        ("pendulum.zip", "its environment is unknown. Name it with --env"),
    ],
)
def test_a_wrong_path_gets_one_line(path, message):
    Path("notes.txt").write_text("Not a model")
    sb3.PPO("MlpPolicy", ENV_ID).save("ppo")
    SQL("MlpPolicy", "Pendulum-v1", policy_kwargs=dict(net_arch=[8])).save("pendulum")
    with pytest.raises(SystemExit, match=message) as stop:
        main(["plot", path])
    assert "\n" not in stop.value.code
