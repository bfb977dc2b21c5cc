"""The import paths and arguments that users' code may rely on. These lists only grow."""

from importlib import import_module

import pytest
from stable_baselines3.common.buffers import DictReplayBuffer
from stable_baselines3.common.noise import NormalActionNoise

import sb3_maxent
from tests.algorithms.goal_runs import Line

IMPORTS = {
    "sb3_maxent": (
        "CEM DIAYN SAC SQL VDS GMMPolicy HierarchicalSAC KLPenaltyPPO LatentSpacePolicy NonFiniteError ValueSAC compose"
    ),
    "sb3_maxent.algorithms.base": "MaxEntAlgorithm",
    "sb3_maxent.algorithms.updating": "Stats",
    "sb3_maxent.buffers": "ChainedReplayBuffer HindsightReplayBuffer PrioritizedReplayBuffer",
    "sb3_maxent.callbacks": "ExactCheckpointCallback MultiGoalCallback VideoCallback",
    "sb3_maxent.cli": "main",
    "sb3_maxent.functional.densities": "standard_normal_log_prob",
    "sb3_maxent.functional.stein": "KernelValues adaptive_rbf_kernel multiscale_rbf_kernel",
    "sb3_maxent.networks.actors": "BoltzmannActor ContinuousActor ImplicitActor",
    "sb3_maxent.networks.fast": (
        "Layout active_dtype dense_path lerp_all make_optimizer minimize run_stacks set_mode step suitable_threads "
        "supports_bf16"
    ),
    "sb3_maxent.networks.fourier": "FourierExtractor",
    "sb3_maxent.networks.mlp": "make_mlp",
    "sb3_maxent.plots": (
        "curriculum_snapshot goal_shares plot_curriculum plot_multigoal plot_q_function plot_rollouts plot_skills record_video"
    ),
    "sb3_maxent.policies": "MaxEntPolicy",
    "sb3_maxent.zoo": "ZOO_ALGOS",
}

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


@pytest.mark.parametrize("module", IMPORTS)
def test_released_names_can_be_imported(module):
    assert not [name for name in IMPORTS[module].split() if not hasattr(import_module(module), name)]


def test_released_top_level_names_are_in_all():
    assert set(sb3_maxent.__all__) >= set(IMPORTS["sb3_maxent"].split())


@pytest.mark.parametrize("name", OWN_KEYWORDS)
def test_algorithm_accepts_its_released_arguments(name):
    released = {"policy", "env", *POSITIONAL, *SHARED_KEYWORDS.split(), *OWN_KEYWORDS[name].split()}
    assert not released - set(getattr(sb3_maxent, name).argument_names())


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
