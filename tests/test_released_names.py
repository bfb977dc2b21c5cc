"""The import paths and arguments that the manual shows, on which users' code may rely."""

import re
from pkgutil import resolve_name

import pytest
from stable_baselines3.common.buffers import DictReplayBuffer
from stable_baselines3.common.noise import NormalActionNoise

import sb3_maxent
from tests.algorithms.goal_runs import Line
from tests.test_docs import PAGES

# What follows policy and env, in order. No value is the default, and neighbours differ.
POSITIONAL = dict(
    learning_rate=0.002,
    buffer_size=300,
    learning_starts=11,
    batch_size=12,
    tau=0.2,
    gamma=0.9,
    train_freq=2,
    gradient_steps=3,
    action_noise=NormalActionNoise([0.0], [0.1]),
    replay_buffer_class=DictReplayBuffer,
    replay_buffer_kwargs=dict(handle_timeout_termination=False),
    optimize_memory_usage=True,
    n_steps=4,
    ent_coef=0.3,
    target_update_interval=5,
    target_entropy=-0.7,
    use_sde=True,
    sde_sample_freq=6,
    use_sde_at_warmup=True,
    stats_window_size=13,
    tensorboard_log="logs",
    policy_kwargs=dict(net_arch=[8]),
    verbose=2,
    seed=14,
    device="cpu",
    _init_setup_model=False,
)
SHARED_KEYWORDS = "reward_scale precision prioritized_replay n_target_critics policy_delay action_smoothing"
SQL_KEYWORDS = "value_estimator n_value_samples n_particles update_ratio sampler_batch_size kernel sampler_update double_q"
OWN_KEYWORDS = {
    "SAC": "",
    "SQL": SQL_KEYWORDS,
    "ValueSAC": "action_prior reparameterize",
    "HierarchicalSAC": "lower_level latent_hold",
    "DIAYN": f"n_skills classifier_entries survival_bonus {SQL_KEYWORDS}",
    "VDS": "n_members n_candidates disagreement ensemble_delay",
}


def names_in(text):
    """The dotted names that a page spells out, imports, or lists as members in the API."""
    yield from re.findall(r"\bsb3_maxent(?:\.\w+)+", text)
    imported = re.findall(r"from (sb3_maxent[\w.]*) import (.+)", text)
    members = re.findall(r":: (sb3_maxent[\w.]*)\n +:members: (.+)", text)
    yield from (f"{owner}.{name}" for owner, names in imported + members for name in names.split(", "))


# The changelog also names what has gone.
SHOWN = {name for title, page in PAGES.items() if title != "CHANGELOG.md" for name in names_in(page.read_text("utf-8"))}


@pytest.mark.parametrize("name", sorted(SHOWN))
def test_name_in_the_manual_exists(name):
    assert resolve_name(name) is not None


def test_top_level_names_in_the_manual_are_in_all():
    shown = {name.split(".")[1] for name in SHOWN if name.split(".")[1][0].isupper()}
    assert {"SAC", "SQL"} <= shown <= set(sb3_maxent.__all__)


@pytest.mark.parametrize("name", OWN_KEYWORDS)
def test_algorithm_accepts_its_documented_arguments(name):
    documented = {"policy", "env", *POSITIONAL, *SHARED_KEYWORDS.split(), *OWN_KEYWORDS[name].split()}
    assert not documented - set(getattr(sb3_maxent, name).argument_names())


@pytest.mark.parametrize("name", OWN_KEYWORDS)
def test_positional_arguments_keep_their_order(name):
    # These two have a default of their own for ent_coef, and take it and all that follows by keyword only.
    n_positional = list(POSITIONAL).index("ent_coef") if name in ("ValueSAC", "DIAYN") else len(POSITIONAL)
    items = list(POSITIONAL.items())
    model = getattr(sb3_maxent, name)(
        "MultiInputPolicy", Line(), *(value for _, value in items[:n_positional]), **dict(items[n_positional:])
    )
    assert not hasattr(model, "policy")
    held = {**vars(model), "stats_window_size": model._stats_window_size, "device": model.device.type}
    held["policy_kwargs"] = {"net_arch": model.policy_kwargs["net_arch"]}  # SB3 adds use_sde
    assert {key: held[key] for key, _ in items[:-1]} == dict(items[:-1])
