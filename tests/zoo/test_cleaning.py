"""Hyperparameter files as people type and save them give the same run as a clean one."""

import argparse
import sys

import pytest
import torch as th
import yaml
from rl_zoo3 import ALGOS
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.train import train

from sb3_maxent import SAC
from sb3_maxent.zoo import ZOO_ALGOS

CLEAN = """\
# Réglages
Pendulum-v1:
  n_timesteps: 30
  policy: MlpPolicy
  learning_rate: 0.0003
  buffer_size: 1000000
  learning_starts: 10
  batch_size: 8
  tau: 1.0
  ent_coef: auto_0.1
  target_entropy: -2.0
  value_estimator: uniform
  use_sde: false
  train_freq: [2, step]
  noise_type: normal
  noise_std: 0.1
  normalize: {norm_obs: true, clip_obs: 10.0}
  policy_kwargs:
    net_arch: [16, 16]
    n_critics: 2
"""
POLICY_KWARGS = CLEAN[CLEAN.index("policy_kwargs") :]

TYPED = [
    ("0.0003", "3e-4"),
    ("0.0003", "'3E-4'"),
    ("1000000", "1e6"),
    ("1000000", "1.0e6"),
    ("1000000", "!!float 1e6"),
    ("1000000", "1,000,000"),
    ("1000000", "1 000 000"),
    ("batch_size: 8", "batch_size: 8.0"),
    ("batch_size: 8", 'batch_size: "8"'),
    ("batch_size: 8", "Batch_Size: 8"),
    ("batch_size: 8", "batch-size:\u00a08"),
    ("tau: 1.0", "tau: 1"),
    ("-2.0", "\u22122"),
    ("n_timesteps: 30", "N_TIMESTEPS: 3e1"),
    ("n_timesteps: 30", "n_timesteps: 30\n  frame_stack: None\n  callback:"),
    ("Pendulum-v1", "pendulum-V1"),
    ("Pendulum-v1", "Default"),
    ("MlpPolicy", "MLPPolicy"),
    ("MlpPolicy", "\u201cMlpPolicy\u201d"),
    ("auto_0.1", "Auto_0.1"),
    ("uniform", "UNIFORM"),
    ("false", "'False'"),
    ("[2, step]", "[2.0, Step]"),
    ("noise_type: normal", "noise_type: Normal"),
    ("clip_obs: 10.0", "Clip_Obs: 1e1"),
    ("[16, 16]", "[16.0, 1.6e1]"),
    ("[16, 16]", "'[16, 16]'"),
    ("n_critics: 2", "N_critics: 2.0"),
    (POLICY_KWARGS, 'policy_kwargs: "dict(Net_Arch=[16., 16], n_critics=2e0)"'),
    (CLEAN, f"```yaml\n{CLEAN}```\n"),
    ("\n", "\r\n"),
    ("  ", "\t"),
]

MISTAKES = [
    ("learning_rate", "learnig_rate", "'learnig_rate'. Did you mean 'learning_rate'"),
    ("n_timesteps", "n_timestep", "Did you mean 'n_timesteps'"),
    ("net_arch", "net_arc", "policy_kwargs key 'net_arc'. Did you mean 'net_arch'"),
    ("MlpPolicy", "MplPolicy", "Did you mean 'MlpPolicy'"),
    ("MlpPolicy", "MlpPolicy.", "cannot be imported"),
    ("Pendulum-v1", "Pendulum-v0", "no entry for Pendulum-v1"),
    ("batch_size: 8", "batch_size: 8.5", "batch_size is a count"),
    ("batch_size: 8", "batch_size: eight", "batch_size is 'eight'. Write a number"),
    ("batch_size: 8", "batch_size: 8\n  batch_size: 4", "line 9: 'batch_size' is given twice"),
    ("batch_size: 8", "batch_size: 8\n  BATCH_SIZE: 4", "'batch_size' is given twice"),
    ("batch_size: 8", "batch_size:8", "line 9"),
    ("batch_size: 8", "seed: 8", "use --seed"),
    ("0.0003", "const_3e-4", "lin_3e-4"),
    ("  policy: MlpPolicy\n", "", "lack 'policy'"),
    (POLICY_KWARGS, 'policy_kwargs: "dict(net_arch=[16, 16]"', "cannot evaluate"),
    (CLEAN, "", "has no entries"),
]


def manager_for(folder, content, algo="sql", **kwargs):
    config = folder / "config.yml"
    config.write_bytes(content.encode() if isinstance(content, str) else content)
    return ExperimentManager(argparse.Namespace(), algo, "Pendulum-v1", str(folder / "logs"), config=str(config), **kwargs)


def read(folder, content, **kwargs):
    """The hyperparameters as text, in which 8 and 8.0 differ."""
    return repr(manager_for(folder, content, **kwargs).read_hyperparameters()[1])


@pytest.fixture
def read_flags(zoo, monkeypatch):
    """Return the hyperparameters that a command line gives, without training."""

    def stop(manager):
        raise InterruptedError(manager.read_hyperparameters()[0])

    def read_flags(algo, flags):
        with pytest.raises(InterruptedError) as stopped:
            zoo(train, f"--algo {algo} --env Pendulum-v1 --hyperparams {flags}")
        return stopped.value.args[0]

    monkeypatch.setattr(ExperimentManager, "setup_experiment", stop)
    return read_flags


@pytest.mark.parametrize(
    "path", ["data", "../My Logs/Run.1.NPZ", "~/a.npz", "2024/1", "1e5", "all", "D4RL/door/human-v2", r"C:\new\a.npz"]
)
def test_a_dataset_is_the_path_as_typed(read_flags, path):
    hyperparams = read_flags("cql", f"Dataset:'{path}' tau:0.5")
    assert (hyperparams["dataset"], hyperparams["tau"]) == (path, 0.5)


@pytest.mark.parametrize(("typed", "clean"), [("all", "all"), ("ALL", "all"), ("1e4", 10_000), ("10,000", 10_000)])
def test_offline_updates_as_typed(read_flags, tmp_path, typed, clean):
    assert repr(read_flags("sql", f"offline_updates:{typed}")["offline_updates"]) == repr(clean)
    assert read(tmp_path, f"{CLEAN}  offline_updates: {typed}") == read(
        tmp_path, CLEAN, hyperparams={"offline_updates": clean}
    )


def test_the_other_settings_for_logged_data_as_typed(read_flags):
    read = read_flags("cql", "dataset:a Calibrated:yes backup-entropy:false bc_updates:1e3 bc_weight:2 n_action_samples:4.0")
    clean = dict(calibrated=True, backup_entropy=False, bc_updates=1000, bc_weight=2.0, n_action_samples=4)
    assert repr({key: read[key] for key in clean}) == repr(clean)


@pytest.mark.parametrize(
    ("typed", "message"),
    [("2024-01-05", "date in quotes"), ("7", "in quotes"), ("[a.npz, b.npz]", "one path"), ("''", "empty")],
)
def test_a_dataset_that_is_no_path_is_refused(tmp_path, typed, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, f"{CLEAN}  dataset: {typed}")


def test_a_clean_file_is_read_as_the_zoo_reads_it(tmp_path):
    assert read(tmp_path, CLEAN) == read(tmp_path, CLEAN, algo="sac")


@pytest.mark.parametrize(("clean", "typed"), TYPED, ids=lambda text: text[:20])
def test_typed_values(tmp_path, clean, typed):
    assert clean in CLEAN
    assert read(tmp_path, CLEAN.replace(clean, typed)) == read(tmp_path, CLEAN)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252", "mac-roman"])
def test_encodings(tmp_path, encoding):
    assert read(tmp_path, CLEAN.encode(encoding)) == read(tmp_path, CLEAN)


def test_a_typed_file_trains_to_the_same_weights(tmp_path):
    typed = CLEAN.replace("0.0003", "3e-4").replace("1000000", "1e6").replace("[2, step]", "[2.0, STEP]")
    typed = typed.replace("[16, 16]", "[16.0, 16.0]").replace("policy: MlpPolicy", "Policy: mlppolicy")
    weights = []
    for content in (CLEAN, typed.replace("\n", "\r\n").encode("utf-16")):
        manager = manager_for(tmp_path, content, eval_freq=-1, verbose=0)
        model, _ = manager.setup_experiment()
        manager.learn(model)
        weights.append(model.policy.state_dict())
    assert model._n_updates > 0
    th.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.parametrize(("clean", "typed", "message"), MISTAKES, ids=[message for *_, message in MISTAKES])
def test_a_mistake_is_named_before_a_folder_is_made(tmp_path, clean, typed, message):
    with pytest.raises(ValueError, match=message):
        manager_for(tmp_path, CLEAN.replace(clean, typed)).setup_experiment()
    assert not (tmp_path / "logs").exists()


def test_a_schedule_is_left_to_the_zoo(tmp_path):
    model, _ = manager_for(tmp_path, CLEAN.replace("0.0003", "LIN_3E-4"), eval_freq=-1).setup_experiment()
    assert model.lr_schedule(0.5) == 1.5e-4


def test_the_critics_rate_takes_the_same_forms(tmp_path, monkeypatch):
    class Recorder(SAC):
        def __init__(self, *args, critic_learning_rate=None, **kwargs):
            self.given_rate = critic_learning_rate
            super().__init__(*args, **kwargs)

    def given_rate(typed):
        content = f"default: {{policy: MlpPolicy, n_timesteps: 1, buffer_size: 9, critic_learning_rate: {typed}}}"
        return manager_for(tmp_path, content, algo="sac_maxent", eval_freq=-1).setup_experiment()[0].given_rate

    for table in (ALGOS, ZOO_ALGOS):
        monkeypatch.setitem(table, "sac_maxent", Recorder)
    assert (given_rate("LIN_3e-4")(0.5), given_rate("'3e-4'"), given_rate("None")) == (1.5e-4, 3e-4, None)
    with pytest.raises(ValueError, match="critic_learning_rate is 'cos_3e-4'"):
        given_rate("cos_3e-4")


@pytest.mark.parametrize("config", ["sql.yaml", "./missing/sql.yml", "no_such_module"])
def test_a_missing_file_is_named(tmp_path, config):
    manager = ExperimentManager(argparse.Namespace(), "sql", "Pendulum-v1", str(tmp_path), config=config)
    with pytest.raises(ValueError, match=f"no file {config}"):
        manager.setup_experiment()


def test_a_python_file_is_cleaned_too(tmp_path):
    config = tmp_path / "config.py"
    config.write_text("hyperparams = {'default': dict(Policy='mlppolicy', n_timesteps=1e3)}")
    manager = ExperimentManager(argparse.Namespace(), "sql", "Pendulum-v1", str(tmp_path), config=str(config))
    assert repr(manager.read_hyperparameters()[0]) == "{'policy': 'MlpPolicy', 'n_timesteps': 1000}"


def test_an_actors_arguments_and_classes_in_policy_kwargs(tmp_path):
    content = "default: {policy: gmmpolicy, n_timesteps: 1, policy_kwargs: {N_Components: 3.0, activation_fn: nn.Tanh}}"
    hyperparams, _ = manager_for(tmp_path, content, algo="sac_maxent").read_hyperparameters()
    assert repr(hyperparams["policy_kwargs"]) == repr({"n_components": 3, "activation_fn": th.nn.Tanh})


@pytest.mark.parametrize("named", ["", "replay_buffer_class: HerReplayBuffer,"])
def test_vds_implies_the_class_of_its_replay_arguments(tmp_path, named):
    arguments = "{n_sampled_goal: 2, motion_share: 0.5}"
    entry = f"default: {{policy: MultiInputPolicy, n_timesteps: 9, {named} replay_buffer_kwargs: {arguments}}}"
    assert read(tmp_path, entry.replace("2", "'2'"), algo="vds") == read(tmp_path, entry, algo="vds")


def test_other_arguments_keep_their_case_and_quotes(tmp_path):
    content = CLEAN + "  env_kwargs: {Name: 'Map', id: '4', size: 1e2, g: 1e-1, mass: 2.0}\n"
    assert "{'Name': 'Map', 'id': '4', 'size': 100, 'g': 0.1, 'mass': 2.0}" in read(tmp_path, content)


def test_the_evaluation_uses_the_files_env_kwargs(tmp_path):
    manager = manager_for(tmp_path, CLEAN + "  env_kwargs: {g: 1.62}\n")
    model, _ = manager.setup_experiment()
    assert model.env.get_attr("g") == manager.callbacks[-1].eval_env.get_attr("g") == [1.62]


def test_command_line_overrides(tmp_path, monkeypatch):
    (tmp_path / "config.yml").write_text(CLEAN, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    command = "train --hyperparams Batch_Size:4.0 buffer_size:1e3 ent_coef:AUTO use_sde:false --algo sql --env Pendulum-v1"
    monkeypatch.setattr(sys, "argv", [*command.split(), "-conf", "config.yml", "-n", "5"])
    train()
    saved = yaml.unsafe_load((tmp_path / "logs/sql/Pendulum-v1_1/Pendulum-v1/config.yml").read_text())
    assert repr([saved[key] for key in ("batch_size", "buffer_size", "ent_coef", "use_sde")]) == "[4, 1000, 'auto', False]"


@pytest.mark.parametrize(
    ("typed", "path"),
    [
        ("""lower_level:"'logs/a.zip'" """, "logs/a.zip"),
        ("""lower_level:'"my runs/a b.zip"' """, "my runs/a b.zip"),
        ("lower_level:'my runs/a.zip'", "my runs/a.zip"),
        ("lower_level:my old runs/a.zip", "my old runs/a.zip"),
        ("lower_level:\u201cmy runs/a.zip\u201d", "my runs/a.zip"),
        ("Lower-Level:/Logs/A.zip", "/Logs/A.zip"),
        ("lower_level:2024/1", "2024/1"),
        ("lower_level:os/max", "os/max"),
        ("""lower_level:"Ann's #1.zip" """, "Ann's #1.zip"),
        (r"""lower_level:"'C:\new\a.zip'" """, r"C:\new\a.zip"),
    ],
)
def test_a_path_is_taken_as_typed(read_flags, typed, path):
    hyperparams = read_flags("sac_hierarchy", f"{typed} latent_hold:1+1")
    assert (hyperparams["lower_level"], hyperparams["latent_hold"]) == (path, 2)


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("buffer_size:100,000 n_timesteps:1,000,000", dict(buffer_size=100_000, n_timesteps=1_000_000)),
        ("batch_size:1,500 train_freq:1,000", dict(batch_size=1500, train_freq=1000)),
        ("classifier_entries:2,100", dict(classifier_entries=(2, 100))),
        (
            "buffer_size:10**4 reward_scale:10.000 target_entropy:\u22122",
            dict(buffer_size=10_000, reward_scale=10, target_entropy=-2),
        ),
        ("tau:0.5 --hyperparams gamma:0.5", dict(tau=0.5, gamma=0.5)),
    ],
)
def test_typed_flags(read_flags, typed, expected):
    assert expected.items() <= read_flags("diayn", typed).items()


@pytest.mark.parametrize("typed", ["buffer_size:10^6", "buffer_size:5*10^4", "buffer_size:50.000", "tau:0,5"])
def test_a_flag_that_python_would_misread_is_refused(read_flags, typed):
    with pytest.raises(ValueError, match=f"{typed.partition(':')[0]} is .* Write"):
        read_flags("sql", typed)


def test_a_key_with_two_values_is_refused(read_flags):
    assert read_flags("sql", "tau:0.1 tau:0.1")["tau"] == 0.1
    with pytest.raises(ValueError, match=r"tau twice, as 0\.1 and as 0\.2"):
        read_flags("sql", "tau:0.1 --hyperparams tau:0.2")


def test_the_zoos_own_names_are_not_cleaned(tmp_path, monkeypatch):
    assert "'3e-4'" in read(tmp_path, CLEAN.replace("0.0003", "3e-4"), algo="sac")
    monkeypatch.setattr(sys, "argv", ["train", "--algo", "sac", "--hyperparams", "ent_coef:auto"])
    with pytest.raises(NameError):
        train()
