from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from sb3_maxent import SAC, compose
from sb3_maxent.cli import main
from tests.saving.runs import tiny_model, weights

SMALL = "--hyperparams learning_starts:10 batch_size:4 buffer_size:100 n_envs:2"


@pytest.fixture(autouse=True)
def two_zips(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate("ab"):
        tiny_model(seed=seed).learn(4).save(name)


def test_flags_reach_the_function():
    states = np.random.default_rng(0).normal(size=(9, 3))
    np.save("states.npy", states)
    flags = "--weights 1 3 --gradient-steps 2 --observations states.npy --seed 5"
    main(f"compose a b.zip {flags} -o new/both_0.5".split())
    assert weights(SAC.load("new/both_0.5.zip")) == weights(compose(["a", "b"], (1, 3), 2, observations=states, seed=5))


def test_zips_play_in_the_env_that_is_named():
    main(["compose", "a", "b", "--gradient-steps", "2", "--env", "Pendulum-v1", "--env-kwargs", "g:2.0"])
    expected = compose(["a", "b"], None, 2, env=gym.make("Pendulum-v1", g=2.0), seed=0)
    assert weights(SAC.load("composed")) == weights(expected)


def test_a_run_without_replay_keeps_states_beside_its_zip():
    main(f"train --algo sac_maxent --env Pendulum-v1 -n 16 --eval-freq -1 {SMALL}".split())
    run = Path("logs/sac_maxent/Pendulum-v1_1")
    assert SAC.load(run / "Pendulum-v1.zip").owners.replay.state_sample is None
    for model in (run, run / "Pendulum-v1.zip"):
        assert len(np.unique(compose([model], gradient_steps=1).owners.replay.state_sample, axis=0)) == 8
    (run / "unshared.safetensors").write_bytes(b"cut")
    with pytest.raises(ValueError, match=r"unshared.safetensors is damaged"):
        compose([run], gradient_steps=1)


def test_an_output_that_ends_in_a_slash_is_a_folder():
    main(["compose", "a", "b", "--gradient-steps", "0", "-o", "new/"])
    assert Path("new/composed.zip").is_file()


@pytest.mark.slow
def test_zoo_runs_compose_with_their_replay_and_the_zoo_takes_the_result():
    task = "--algo sac_maxent --env MaxEnt/Pusher-v0"
    main(f"train {task} -n 16 --eval-freq -1 --save-freq 8 --env-kwargs goal:(-1,'any') {SMALL} normalize:True".split())
    main(f"train {task} -n 16 --eval-freq -1 --save-replay-buffer --env-kwargs goal:('any',-1) {SMALL}".split())
    stem = "logs/sac_maxent/MaxEnt-Pusher-v0"
    main(f"compose {stem}_1 {stem}_2 --divergence-correction --gradient-steps 2 -o {stem}.zip".split())
    main(f"enjoy {task} -f logs --exp-id -1 --env-kwargs goal:(-1,-1) --no-render -n 3".split())
    main(f"train {task} -n 16 --eval-freq -1 -i {stem}.zip --env-kwargs goal:(-1,-1) {SMALL}".split())
    tuned = SAC.load(f"{stem}_3/MaxEnt-Pusher-v0.zip")
    assert (len(tuned.critic.terms), tuned._n_updates) == (2, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a nowhere", "does not exist"),
        ("a b -o b", "would be lost"),
        ("a b --device gpu", "not a device"),
        ("a b", "no states to fit on.*--env"),
        ("a b --env Pendulum-v1 --observations notes.txt", "no model plays"),
        ("a b --weights 1", "one number for each"),
        ("a b --divergence-correction", "no replay buffer"),
        ("a b --observations notes.txt", "holds no array"),
        ("a b --observations nowhere.npy", "nowhere.npy does not exist"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(arguments, message):
    Path("notes.txt").write_text("Not an array")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(SystemExit, match=message) as stop:
        main(["compose", *arguments.split()])
    assert "\n" not in stop.value.code
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
