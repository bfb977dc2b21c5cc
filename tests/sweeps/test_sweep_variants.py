"""A sweep over a grid or over the best trials of a study, and its winner."""

import math
import pickle
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
import rl_zoo3.train
import torch as th
import yaml
from optuna.distributions import CategoricalDistribution, FloatDistribution

from sb3_maxent import SAC
from sb3_maxent.cli import main
from sb3_maxent.reports.comparison import group_runs
from sb3_maxent.reports.runs import read_runs
from sb3_maxent.saving.run_folder import read_record
from sb3_maxent.sweeps import process
from sb3_maxent.sweeps.training import train
from sb3_maxent.zoo.entries import read_entry
from sb3_maxent.zoo.yaml_files import yaml_entry
from tests.zoo.studies import STUDY, add_trials, open_study

SQL = "--algos sql --envs Pendulum-v1 --seeds 0 1 -conf small.yml"
# For each tau, the trial's value and then the final return of seeds 0 and 1. On average, the study's second is the best.
RESULTS = {0.1: (7.0, 20.0, -30.0), 0.2: (9.0, 1.0, 2.0), 0.3: (8.0, 4.0, 3.0), 0.4: (6.0, 50.0, 50.0)}


def finish(job):
    record = read_record(job.folder)
    record.finished = True
    record.write(job.folder)


def run_sweep(arguments):
    main(["sweep", *shlex.split(arguments), "--n-jobs", "1"])


def printed_entry(output):
    return output.partition("Its entry for -conf")[2].partition("\n\n")[2]


@pytest.fixture
def sweep(monkeypatch):
    """Give a function that runs the command with a stand-in for training, and returns the hyperparameters of its jobs."""
    jobs = []

    def pretend(job, should_stop):
        jobs.append(hyperparams := pickle.loads(job.hyperparams)[0])
        final = RESULTS.get(hyperparams.get("tau"), (0, 0, 0))[1 + read_record(job.folder).seed]
        if final is None:
            return "It crashed."
        np.savez(job.folder / "evaluations.npz", timesteps=[500, 1000], results=[[-final], [final]])
        finish(job)

    def run(arguments):
        jobs.clear()
        run_sweep(arguments)
        return list(jobs)

    monkeypatch.setattr(process, "run_job", pretend)
    return run


@pytest.fixture
def study():
    """Its last trial repeats its best."""
    results = [(dict(tau=tau), value) for tau, (value, *_) in RESULTS.items()]
    add_trials({"tau": FloatDistribution(0, 1)}, [*results, (dict(tau=0.2), 8.5)])


@pytest.mark.parametrize("algo", ["sql", "sac"])
def test_a_grid_trains_each_combination_once_and_a_report_tells_them_apart(sweep, capsys, algo):
    command = f"{SQL.replace('sql', algo)} -params gamma:0.5 --grid tau 0.1 0.2 --grid target_entropy -1 -2.5"
    jobs = sweep(command)
    expected = [(0.5, tau, entropy) for tau in (0.1, 0.2) for entropy in (-1, -2.5) for _seed in (0, 1)]
    assert [(job["gamma"], job["tau"], job["target_entropy"]) for job in jobs] == expected
    assert f"{algo} Pendulum-v1 tau=0.2 target_entropy=-2.5 seed 1 finished" in capsys.readouterr().out
    (task,) = group_runs(read_runs(Path("logs")))
    assert [len(series.runs) for series in task.series] == [2] * 4
    assert len({series.label for series in task.series}) == 4

    assert [job["target_entropy"] for job in sweep(f"{command} -3")] == [-3] * 4
    assert "other settings" not in capsys.readouterr().out


def test_a_grid_can_vary_one_key_of_a_group(sweep):
    jobs = sweep(f"{SQL} --grid policy_kwargs.n_critics 1 3")
    assert [job["policy_kwargs"] for job in jobs[::2]] == [dict(net_arch=[8], n_critics=count) for count in (1, 3)]


def test_equal_settings_are_trained_once(sweep, capsys):
    assert len(sweep(f"{SQL} --grid tau 0.1 1e-1")) == 2
    assert "tau=1e-1 has the same settings as tau=0.1" in capsys.readouterr().out


def test_a_bad_value_fails_alone(sweep, capsys):
    with pytest.raises(SystemExit) as stop:
        sweep(f"{SQL} --grid batch_size 8.5 8")
    assert stop.value.code == 1 and "Failed: sql Pendulum-v1 batch_size=8.5: batch_size is a count" in capsys.readouterr().err
    assert [run.settings["batch_size"] for run in read_runs(Path("logs"))] == [8, 8]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (f"{SQL} --grid tau", "a key and then its values"),
        (f"{SQL} --grid tau:0.1 0.2", "a key and then its values"),
        (f"{SQL} --grid taus 0.1 0.2", "Did you mean 'tau'"),
        (f"{SQL} --grid tau 0.1 --grid Tau 0.2", "tau is given twice"),
        (f"{SQL} --grid tau 0.1 --hyperparams tau:0.2", "tau is given twice"),
        (f"{SQL} --grid tau 0.1 --hyperparams", "expected at least one argument"),
        ("--algos sac --envs Pendulum-v1 --grid policy_kwargs.n_critics 1 2", "cannot set policy_kwargs.n_critics alone"),
        pytest.param(SQL + " --grid key 0 1 2 3 4 5 6 7 8 9" * 12, "2,000,000,000,000 runs.*limit is 1,000", id="huge"),
        (f"{SQL} --best-trials 2", "--best-trials needs the --storage"),
        (f"{SQL} --best-trials 0 {STUDY}", "at least 1"),
        (f"{SQL} --best-trials 2 {STUDY} --algos sac", "one algorithm"),
        (f"{SQL} --best-trials 2 {STUDY} --trial-id 0", "Leave out --trial-id"),
    ],
)
def test_a_mistake_gets_one_line(sweep, arguments, message):
    with pytest.raises(SystemExit, match=message) as stop:
        sweep(arguments)
    assert "\n" not in stop.value.code and not list(Path().glob("logs/*"))


def test_the_winner_has_the_best_mean_over_the_seeds(sweep, study, capsys):
    command = f"{SQL} {STUDY} --best-trials 3 --env-kwargs g:5.0"
    assert [job["tau"] for job in sweep(command)[::2]] == [0.2, 0.3, 0.1]
    output = capsys.readouterr().out
    assert "trial 2: 3.5 (seeds: 4, 3; in the study: 8)" in output and "The winner is trial 2." in output
    assert yaml.safe_load(printed_entry(output))["Pendulum-v1"]["tau"] == 0.3
    assert "# Also repeat the sweep's --env-kwargs." in printed_entry(output)
    assert sweep(command) == []
    assert printed_entry(capsys.readouterr().out) == printed_entry(output)


def test_a_trial_with_a_failed_or_diverged_seed_cannot_win(sweep, study, capsys, monkeypatch):
    monkeypatch.setitem(RESULTS, 0.3, (8.0, 99.0, None))
    monkeypatch.setitem(RESULTS, 0.4, (6.0, 99.0, math.nan))
    with pytest.raises(SystemExit):
        sweep(f"{SQL} {STUDY} --best-trials 9")
    output = capsys.readouterr().out
    assert "only 4 complete trials" in output and "The winner is trial 1." in output


def test_without_returns_there_is_no_winner(study, capsys, monkeypatch):
    monkeypatch.setattr(process, "run_job", lambda job, should_stop: finish(job))
    with pytest.raises(SystemExit) as stop:
        run_sweep(f"{SQL} {STUDY} --best-trials 1")
    assert stop.value.code == 1 and "There is no winner" in capsys.readouterr().out


def test_trial_zero_counts_for_the_zoos_own_names(sweep):
    params = dict(tau=0.3, one_minus_gamma=0.5, net_arch="small")
    add_trials({key: CategoricalDistribution([value]) for key, value in params.items()}, [(params, 0.0)])
    assert [job["tau"] for job in sweep(f"{SQL.replace('sql', 'sac')} {STUDY} --best-trials 1")] == [0.3, 0.3]


def test_the_zoo_trains_the_winners_very_model_from_the_printed_entry(capsys, monkeypatch):
    def zoo(arguments):
        monkeypatch.setattr(sys, "argv", ["train", *shlex.split(f"--algo sac_maxent --env CartPole-v1 {arguments}")])
        rl_zoo3.train.train()

    monkeypatch.setattr(process, "run_job", lambda job, should_stop: train(job) or finish(job))
    pins = "learning_starts:8 buffer_size:50 batch_size:4 policy_kwargs.net_arch:[4] policy_kwargs.activation_fn:nn.Tanh"
    zoo(f"{STUDY} -optimize --n-trials 2 --no-optim-plots --seed 0 -n 2 --eval-episodes 1 -f search --hyperparams {pins}")
    brief = "--eval-freq 16 --eval-episodes 1"
    run_sweep(f"--algos sac_maxent --envs CartPole-v1 --seeds 3 -n 32 {brief} --save-freq -1 {STUDY} --best-trials 2")
    output = capsys.readouterr().out
    Path("tuned.yml").write_text(printed_entry(output))
    zoo(f"-conf tuned.yml --seed 3 {brief} -f again")

    folder = Path(output.partition("which is also in ")[2].partition(":\n")[0]).parent
    winner, again = (SAC.load(run / "CartPole-v1.zip") for run in (folder, Path("again/sac_maxent/CartPole-v1_1")))
    trial = open_study().trials[int(output.partition("The winner is trial ")[2][0])]
    assert (again.target_entropy, again.batch_size) == (trial.params["target_entropy"], 4)
    assert again._n_updates == winner._n_updates > 0
    th.testing.assert_close(again.policy.state_dict(), winner.policy.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("text", ["1e3", "064", "null", "a: b # c", "C:\\new\\a.npz", "“runs”\n2024–2025", "*star"])
def test_text_in_an_entry_stays_text(text):
    Path("entry.yml").write_text(yaml_entry("Task-v0", {"env_kwargs": {"name": text}}))
    assert read_entry("sql", "Task-v0", "entry.yml").values == {"env_kwargs": {"name": text}}
