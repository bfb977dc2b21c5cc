"""Composition of soft Q-functions (Haarnoja et al., 2018c), with the divergence correction (Hunt et al., 2019)."""

import warnings
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecEnv

from sb3_maxent.acting.statistics import observation_moments
from sb3_maxent.algorithms.arguments import check_normalization
from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.algorithms.composed_policy import ComposedPolicy, Term
from sb3_maxent.algorithms.composition.fitting import fit_actor, fit_with_correction
from sb3_maxent.algorithms.composition.parents import (
    Parent,
    States,
    draw_states,
    known_states,
    open_parents,
    played_states,
)
from sb3_maxent.algorithms.sac import SAC
from sb3_maxent.algorithms.sql import SQL
from sb3_maxent.checks import check_count, check_flag, check_number, named_arguments
from sb3_maxent.layout import check_same_order
from sb3_maxent.networks.actors import BoltzmannActor, ParticleActor, TemperedActor
from sb3_maxent.networks.composed import NormalizingExtractor
from sb3_maxent.observations import Moments, Observation, map_parts, n_rows, parts, standard_arrays, subspaces
from sb3_maxent.replay.state_sample import capacity

DEFAULT_GRADIENT_STEPS = 10_000
LEARNING_RATE = 1e-3
# Of the parents' states, for the new networks' statistics. So many keep those steady when the result goes on to learn.
STANDARDIZING_BATCHES = 256
# The result takes its other settings from the first parent, and of that one's policy_kwargs, these and the actor's.
NOT_INHERITED = {
    *("policy", "env", "policy_kwargs", "action_noise", "tensorboard_log", "verbose", "seed", "recipe"),
    *("dataset", "dataset_share", "offline_updates", "bc_weight", "bc_updates"),
}
INHERITED_POLICY_KWARGS = (
    *("net_arch", "activation_fn", "critic_only_keys", "normalize_images", "optimizer_class", "optimizer_kwargs"),
    *("n_critics", "dropout_rate", "layer_norm", "residual", "normalize_observations"),
)


def compose(
    models: Sequence[Parent],
    weights: Sequence[float] | None = None,
    gradient_steps: int = DEFAULT_GRADIENT_STEPS,
    *,
    observations: Observation | None = None,
    divergence_correction: bool = False,
    algorithm: type[SQL] | type[SAC] | None = None,
    **kwargs: Any,
) -> SQL | SAC:
    """
    Return a model that does the tasks of all ``models`` at once, without training in the environment.

    Its policy is proportional to exp Σ weight · Q / ent_coef: the product of the parents' policies, each raised to its
    weight. With SQL's ``route_tolerance``, it also takes the modes of that sum which are nearly the best. It reads raw
    observations, whatever normalization the parents had. They are left unchanged.

    :param models: SQL or SAC models with equal spaces, or the paths of their zips, checkpoints or Zoo runs
    :param weights: One for each model. By default they are equal and add up to 1; a larger sum lowers the temperature.
    :param gradient_steps: Updates of the new actor. The learning rate falls to zero over them.
    :param observations: Raw states (N, ...) to fit the actor on. By default they come from each model's replay buffer, or
        from the small sample that its Zoo run keeps. A model that has neither plays in ``env``.
    :param divergence_correction: Whether to also learn how much the parents' future conflicts take from the sum, which makes
        it the Q-function of the weighted reward. It needs their replay buffers.
    :param algorithm: ``SQL`` or ``SAC``; by default the first model's kind, with its kind of actor
    :param kwargs: Arguments of that class, such as ``seed``, ``env`` or ``policy_kwargs``. The learning rate is 0.001, and
        the others are the first model's by default.
    """
    gradient_steps = check_count("gradient_steps", gradient_steps, low=0)
    parents = open_parents(models, kwargs.get("device", "auto"))
    if check_flag("divergence_correction", divergence_correction):
        _check_correctable(parents, observations)
    model = _build(parents, _checked_weights(weights, len(parents)), algorithm, **kwargs)

    # Exact soft Q-learning's actor is the critic's softmax, so it has nothing to fit.
    is_fitted = gradient_steps > 0 and (divergence_correction or not isinstance(model.actor, BoltzmannActor))
    sources = _parents_states(parents, is_fitted, model.env) if observations is None else [_given_states(model, observations)]
    rng = np.random.default_rng(model.seed)
    if sources and model.policy.standardizer is not None:
        for _ in range(STANDARDIZING_BATCHES):
            model.policy.observe(draw_states(sources, model.batch_size, rng))
    if is_fitted and divergence_correction:
        fit_with_correction(model, parents, gradient_steps, rng)
    elif is_fitted:
        fit_actor(model, sources, gradient_steps, rng)
    if sources and (n_kept := capacity(standard_arrays(draw_states(sources, 1, rng)))):
        replay = model.owners.replay
        replay.state_sample, replay.n_states_offered = standard_arrays(draw_states(sources, n_kept, rng)), n_kept
    return model


def _build(
    parents: list[MaxEntAlgorithm], weights: np.ndarray, algorithm: Any, env: GymEnv | str | None = None, **kwargs: Any
) -> Any:
    """The model whose Q / ent_coef is Σ weight · Q / ent_coef of the parents, with an untrained actor."""
    first = parents[0]
    kind = SQL if isinstance(first, SQL) else SAC
    if algorithm not in (None, SQL, SAC):
        raise ValueError(f"algorithm must be the class SQL or SAC, not {algorithm!r}.")
    if derived := sorted(kwargs.keys() & {"ent_coef", "reward_scale"}):
        raise ValueError(f"{derived[0]} follows from the parents. To lower the temperature, scale all weights up.")
    algorithm = algorithm or kind

    # This temperature makes Q, in the environment's units, an average of the parents'. The critic's unit is the first's.
    ent_coefs, units = np.array([[float(parent.owners.temperature()), parent.reward_unit] for parent in parents]).T
    ent_coef = float(1 / np.sum(weights / (ent_coefs * units)) / units[0])
    terms = [
        Term(type(parent.policy), deepcopy(parent.blueprints()[-1]["policy_kwargs"]), _moments(parent), float(factor))
        for parent, factor in zip(parents, ent_coef * weights / ent_coefs, strict=True)
    ]

    names = set(algorithm.argument_names()).intersection(vars(first)) - NOT_INHERITED
    tolerance = max(getattr(parent, "route_tolerance", 0.0) for parent in parents)
    settings = deepcopy({name: getattr(first, name) for name in names}) | {
        **({"route_tolerance": tolerance} if algorithm is SQL else {}),
        "learning_rate": LEARNING_RATE,
        "ent_coef": ent_coef if first.log_ent_coef is None else f"auto_{ent_coef!r}",
        "reward_scale": float(1 / units[0]),
        **kwargs,
        "policy_kwargs": {**_policy_kwargs(first, kwargs.get("policy_kwargs") or {}, algorithm is kind), "terms": terms},
    }
    inherited = (name for name in ("reward_scale", "n_steps", "recency") if name not in kwargs)
    chosen = {name: settings[name] for name in inherited if first.is_chosen(name)}
    if algorithm is SQL and tolerance and "route_tolerance" not in kwargs and first.log_ent_coef is not None:
        chosen["route_tolerance"] = tolerance
    if "reward_scale" in chosen and first.log_ent_coef is None:
        settings["ent_coef"] = ent_coef * float(units[0])
    model = algorithm(ComposedPolicy, env, _init_setup_model=False, **settings)
    model.chosen = chosen
    if env is None:
        # Copies, since a space has a random generator.
        model.observation_space, model.action_space = deepcopy((first.observation_space, first.action_space))
        model.n_envs = 1
    elif (model.observation_space, model.action_space) != (first.observation_space, first.action_space):
        raise ValueError(f"env must have the models' spaces, {first.observation_space} and {first.action_space}.")
    check_same_order("Model 1", first.observation_space, model.observation_space)
    model._setup_model()  # noqa: SLF001 (SB3's way to build a model without an env)
    model.owners.controller.masking_choice = kwargs.get("action_masking", first.owners.controller.masking_choice)
    if env is None:
        model.owners.collector.channels_last = first.owners.collector.channels_last
    check_normalization(model, model.env)
    _take_over(model, parents, terms, tolerance)
    return model


def _take_over(model: MaxEntAlgorithm, parents: list[MaxEntAlgorithm], terms: list[Term], tolerance: float) -> None:
    """The parents' critics, and their margins, which add up as those do."""
    for critic in (model.critic, model.critic_target):
        for term, parent in zip(critic.terms, parents, strict=True):  # type: ignore[arg-type]
            term.critic.load_state_dict(parent.critic.state_dict())
    if isinstance(model.actor, TemperedActor) and tolerance:
        actors = [(parent.actor, term.factor) for parent, term in zip(parents, terms, strict=True)]
        margin = sum(factor * float(actor.margin()) for actor, factor in actors if isinstance(actor, TemperedActor))
        model.actor.margin.q_range.fill_(margin / tolerance)


def _policy_kwargs(first: MaxEntAlgorithm, given: dict[str, Any], keeps_actor: bool) -> dict[str, Any]:
    """Networks like the first parent's, behind its normalization."""
    arguments = first.policy.arguments
    kwargs = {name: arguments[name] for name in INHERITED_POLICY_KWARGS if name in arguments}
    if keeps_actor and "actor_class" not in given and not isinstance(first.actor, BoltzmannActor):
        # SQL's default actor is left unnamed, so that the given arguments can choose another, as they do in a new model.
        kwargs |= {name: arguments[name] for name in named_arguments(first.actor.build) if name in arguments}
        kwargs |= {} if type(first.actor) is ParticleActor else {"actor_class": type(first.actor)}
    if "features_extractor_class" not in given:
        kwargs["features_extractor_class"] = first.policy.features_extractor_class
        kwargs["features_extractor_kwargs"] = first.policy.features_extractor_kwargs
    kwargs = deepcopy(kwargs | given)
    if (moments := _moments(first)) and not kwargs.get("normalize_observations"):
        kwargs["features_extractor_kwargs"] = {
            "moments": moments,
            "extractor_class": kwargs["features_extractor_class"],
            "extractor_kwargs": kwargs.get("features_extractor_kwargs") or {},
        }
        kwargs["features_extractor_class"] = NormalizingExtractor
    return kwargs


def _moments(model: MaxEntAlgorithm) -> Moments:
    return observation_moments(model.owners.collector.normalizer)


def _checked_weights(weights: Any, n_models: int) -> np.ndarray:
    if weights is None:
        return np.full(n_models, 1 / n_models)
    if np.shape(weights) != (n_models,):
        raise ValueError(f"weights must hold one number for each of the {n_models} models, not {weights!r}.")
    checked = np.array([check_number("Each of the weights", weight, 0) for weight in weights])
    if not checked.any():
        raise ValueError("All weights are 0. Give at least one model a positive weight.")
    return checked


def _check_correctable(parents: list[MaxEntAlgorithm], observations: Observation | None) -> None:
    if observations is not None:
        raise ValueError("The divergence correction learns from the models' replay buffers, so leave the observations out.")
    for number, parent in enumerate(parents, start=1):
        if not parent.owners.replay.has_steps:
            raise ValueError(
                f"The divergence correction needs transitions, but model {number} has no replay buffer, as a zip holds "
                "none. Pass its checkpoint folder instead."
            )
        if parent.n_steps > 1 and parent.is_chosen("n_steps"):
            raise ValueError(
                f"The divergence correction reads rewards from the one-step equation of Q, but the recipe gave model {number} "
                f"{parent.n_steps}-step returns. Train the parents with n_steps=1, or compose without it."
            )
        if (n_steps := parent.replay_buffer_kwargs.get("n_steps", parent.n_steps)) > 1:
            warnings.warn(
                f"Model {number} learned from {n_steps}-step returns, but the divergence correction reads rewards from "
                "the one-step equation of its Q. So the correction is biased. Train the parents with n_steps=1.",
                stacklevel=3,
            )
        if (learner := parent.assemble_learner()).bonus or learner.critic_penalty or not parent.backup_entropy:
            raise ValueError(
                f"The divergence correction reads rewards from the soft Bellman equation, which model {number}'s Q does not "
                "obey: it has Munchausen's bonus, CQL's penalty or backup_entropy=False. Compose without it."
            )
        if parent.gamma != parents[0].gamma:
            raise ValueError(
                f"The divergence correction needs one gamma, but model {number} has {parent.gamma} and model 1 has "
                f"{parents[0].gamma}. Compose without it."
            )


def _parents_states(parents: list[MaxEntAlgorithm], are_needed: bool, env: VecEnv | None) -> list[States]:
    sources = [known_states(parent) for parent in parents]
    for index, parent in enumerate(parents):
        if sources[index] is None and are_needed:
            if env is None:
                raise ValueError(
                    f"Model {index + 1} has no states to fit on, as a zip holds none. Pass its Zoo run or its checkpoints, "
                    "an `env=` for it to play in (`--env`), or an array of raw states as `observations=` (`--observations`)."
                )
            sources[index] = played_states(parent, env)
    return [source for source in sources if source is not None]


def _given_states(model: MaxEntAlgorithm, observations: Any) -> States:
    space = subspaces(model.observation_space)
    problem = f"observations must be a batch of finite states from {model.observation_space}"
    if isinstance(space, dict) and not (isinstance(observations, dict) and observations.keys() == space.keys()):
        raise ValueError(f"{problem}: a dict with an array for each key.")
    try:
        tensors, _ = model.policy.obs_to_tensor(
            map_parts(lambda kind, part: np.asarray(part, kind.dtype), space, observations)
        )
    except (ValueError, TypeError, AssertionError) as error:
        raise ValueError(f"{problem}. {error}") from error
    states = map_parts(lambda part: part.cpu().numpy(), tensors)
    if not all(len(part) == n_rows(states) > 0 and np.isfinite(part).all() for part in parts(states)):
        raise ValueError(f"{problem}, but it is empty, uneven in length, or holds a NaN or an infinity.")
    return States(states, n_rows(states))
