"""A traced graph freezes Python state, and that must never show."""

import copy
import sys

import pytest
import torch as th
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_maxent import SAC, SQL
from sb3_maxent.compiling import lookups, switch
from sb3_maxent.functional.stein import adaptive_rbf_kernel
from sb3_maxent.networks.actors import GaussianActor
from sb3_maxent.networks.actors import base as actors_base
from tests.compiling.twins import assert_alike, go_on, slow_unless, started, state
from tests.saving.runs import short_pendulum, tiny_model, weights

pytestmark = pytest.mark.filterwarnings("ignore:.*replay buffer is empty")


@pytest.fixture(autouse=True)
def early_switch(monkeypatch, graphs):
    monkeypatch.setattr(switch, "UNCOMPILED_UPDATES", 1)


def assign(**attributes):
    return lambda model: [setattr(model, name, value) for name, value in attributes.items()]


def replace_activation(model):
    model.actor.latent_pi[1] = nn.Tanh()


def replace_layer(model):
    th.manual_seed(2)
    model.critic.qf0[0] = nn.Linear(4, 8)


def transpose_weight(model):
    """The tensor and its address stay the same."""
    model.critic_target.qf0[2].weight.data = model.critic_target.qf0[2].weight.data.t()


def swap_optimizer(kind, **kwargs):
    return lambda model: setattr(model.actor, "optimizer", kind(model.actor.parameters(), **kwargs))


def fix_temperature(model):
    model.ent_coef_optimizer, model.ent_coef_tensor = None, th.tensor(0.02)


def borrow_parameters(model):
    model.set_parameters(copy.deepcopy(started(False, seed=5, n_updates=7).get_parameters()))


def replace_data(model):
    model.actor.load_from_vector(0.5 * model.actor.parameters_to_vector())


def halve(*arguments):
    return 0.5 * arguments[-1]


def zero_gradients(optimizer, *_):
    optimizer.zero_grad(set_to_none=False)


def reverse_gradient(weight):
    weight.grad.neg_()


def on_the_actors_rate(model):
    model._update_learning_rate = lambda optimizers: model.actor.optimizer.param_groups[0].update(lr=0.03)


# The same graph serves these.
INPUTS = {
    "gamma": assign(gamma=0.5),
    "tau": assign(tau=0.5),
    "reward_scale": assign(reward_scale=10.0),
    "target_entropy": assign(target_entropy=0.6),
    "schedule": assign(lr_schedule=lambda _: 0.02),
    "one rate": on_the_actors_rate,
    "temperature in place": lambda model: model.log_ent_coef.data.fill_(-2),
    "set_parameters": borrow_parameters,
    "weights' data": replace_data,
    "optimizer reset": lambda model: model.critic.optimizer.state.clear(),
}
# These need another graph.
STRUCTURE = {
    "policy_delay": assign(policy_delay=2),
    "target_update_interval": assign(target_update_interval=2),
    "n_target_critics": assign(n_target_critics=1),
    "batch_size": assign(batch_size=5),
    "fixed temperature": fix_temperature,
    "replaced activation": replace_activation,
    "replaced layer": replace_layer,
    "transposed weight": transpose_weight,
    "added layer": lambda model: model.actor.latent_pi.append(nn.Tanh()),
    "frozen layer": lambda model: model.critic.qf0[0].requires_grad_(False),
    "frozen actor": lambda model: model.actor.requires_grad_(False),
    "another Adam": swap_optimizer(th.optim.Adam, betas=(0.5, 0.9)),
    "Adam's setting": lambda model: model.critic.optimizer.param_groups[0].update(eps=1.0),
}
# No graph can serve these.
OBSTACLES = {
    "SGD": swap_optimizer(th.optim.SGD),
    "forward hook": lambda model: model.critic.qf0[0].register_forward_hook(halve),
    "hook on a network": lambda model: model.critic.qf1.register_forward_hook(halve),
    "gradient hook": lambda model: model.actor.mu.weight.register_hook(th.neg),
    "accumulation hook": lambda model: model.actor.mu.weight.register_post_accumulate_grad_hook(reverse_gradient),
    "optimizer hook": lambda model: model.actor.optimizer.register_step_pre_hook(zero_gradients),
    "algorithm's hook": assign(_actor_q=lambda features, actions: actions.sum(-1)),
}
OWN_CODE = {"replaced method": lambda model: setattr(model.critic, "mean", lambda outputs: 2 * outputs.squeeze(-1))}


def check_takes_effect(change, compile, algorithm=SAC, **kwargs):
    """Return the compiled model, having held it to an uncompiled one that got the same change."""
    kwargs.setdefault("policy_kwargs", dict(net_arch=[8, 8] if change is transpose_weight else [8]))
    compiled, plain, unchanged = (started(mode, algorithm, **kwargs) for mode in (compile, False, False))
    assert compiled.is_compiled
    change(compiled)
    change(plain)
    assert_alike(go_on(compiled, 4), go_on(plain, 4))
    with pytest.raises(AssertionError):
        assert_alike(go_on(unchanged, 4), plain)
    return compiled


@pytest.mark.parametrize("name", INPUTS)
def test_numbers_change_without_a_new_graph(name, graphs):
    assert check_takes_effect(INPUTS[name], "auto").is_compiled
    assert len(graphs) == 1


@pytest.mark.parametrize("name", slow_unless(STRUCTURE, ["policy_delay", "replaced layer", "frozen layer", "another Adam"]))
def test_a_changed_structure_is_compiled_anew(name, graphs):
    assert check_takes_effect(STRUCTURE[name], "auto").is_compiled
    assert len(set(graphs)) == 2


@pytest.mark.parametrize("change", [assign(n_particles=6), assign(kernel=adaptive_rbf_kernel)], ids=["particles", "kernel"])
def test_a_parts_setting_takes_effect(change):
    assert check_takes_effect(change, "auto", SQL).is_compiled


def test_a_layers_setting_takes_effect():
    def drop_more(model):
        model.critic.qf0[1].p = 0.5

    assert check_takes_effect(drop_more, "auto", policy_kwargs=dict(net_arch=[8], dropout_rate=0.1)).is_compiled


@pytest.mark.filterwarnings("error:.*uncompiled")
@pytest.mark.parametrize("name", OBSTACLES | OWN_CODE)
def test_what_no_graph_can_hold_runs_uncompiled(name):
    assert not check_takes_effect((OBSTACLES | OWN_CODE)[name], "auto").is_compiled


@pytest.mark.parametrize("name", ["SGD", "forward hook", "algorithm's hook"])
def test_compile_true_warns_once_of_what_it_cannot_compile(name):
    with pytest.warns(UserWarning, match="runs uncompiled, because") as caught:
        assert not check_takes_effect(OBSTACLES[name], True).is_compiled
    assert len(caught) == 1


@pytest.mark.parametrize("is_global", [False, True])
def test_a_removed_hook_brings_the_graph_back(is_global, graphs):
    model, calls = started("auto"), []
    register = nn.modules.module.register_module_forward_hook if is_global else model.critic.qf0[0].register_forward_hook
    with register(lambda module, *_: calls.append(module)):
        assert not go_on(model).is_compiled
    assert calls.count(model.critic.qf0[0]) == 3 * 2
    assert go_on(model).is_compiled and len(graphs) == 1


def test_a_move_to_another_device_ends_the_use_of_the_graph():
    model = started("auto")
    model.policy.set_training_mode(True)
    snapshot = switch.Snapshot(model.assemble_learner(), is_forced=False)
    model.policy.to("meta")
    assert not snapshot.is_current(model.assemble_learner(), is_forced=False)
    assert "only updates on a CPU" in switch.Snapshot(model.assemble_learner(), is_forced=False).obstacle


def test_a_move_there_and_back_keeps_training_the_models_own_weights():
    def move(model):
        model.policy.to(th.float16).to(th.float32)

    assert check_takes_effect(move, "auto").is_compiled


def test_compile_can_be_assigned():
    model = started("auto")
    model.compile = False
    assert not go_on(model).is_compiled
    model.compile = "yes"
    with pytest.raises(ValueError, match="compile, unless 'auto', must be True or False"):
        go_on(model)


def test_a_loaded_model_compiles_its_own_weights(tmp_path):
    source = started("auto")
    source.save(tmp_path / "model")
    before = weights(source)
    compiled, plain = (
        go_on(SAC.load(tmp_path / "model", short_pendulum(), compile=mode, gamma=0.5)) for mode in ("auto", False)
    )
    assert compiled.is_compiled and weights(source) == before
    assert_alike(compiled, plain)


def test_a_copy_of_the_model_trains_apart():
    model = started("auto")
    twin, before = copy.deepcopy(model), weights(model)
    assert go_on(twin).is_compiled and weights(model) == before
    assert weights(go_on(model)) == weights(twin)


class Fading(BaseFeaturesExtractor):
    """Keeps state that a graph would freeze."""

    def __init__(self, observation_space):
        super().__init__(observation_space, features_dim=3)
        self.n_calls = 0

    def forward(self, observations):
        self.n_calls += 1
        return observations / self.n_calls


class Narrow(GaussianActor):
    def noise(self, features, n):
        return 0.1 * super().noise(features, n)


def test_auto_leaves_own_code_uncompiled_and_says_so(capsys):
    fading = dict(policy_kwargs=dict(net_arch=[8], features_extractor_class=Fading))
    model = started("auto", verbose=1, **fading)
    assert not model.is_compiled and weights(model) == weights(started(False, **fading))
    assert capsys.readouterr().out.count("uncompiled, because Fading is your own code") == 1


def test_compile_true_compiles_own_code():
    compiled, plain = (started(mode, policy_kwargs=dict(net_arch=[8], actor_class=Narrow)) for mode in (True, False))
    assert compiled.is_compiled
    assert_alike(compiled, plain)


class ScaledKernel:
    def __init__(self):
        self.lr = 1e-3  # the name of an optimizer's input, but a setting here

    def __call__(self, fixed, updated):
        return adaptive_rbf_kernel(fixed, updated, min_bandwidth=self.lr)


def test_compile_true_follows_the_attributes_of_own_objects():
    compiled, plain = (started(mode, SQL, kernel=ScaledKernel()) for mode in (True, False))
    compiled.kernel.lr = plain.kernel.lr = 100.0
    assert_alike(go_on(compiled), go_on(plain))
    assert compiled.is_compiled and compiled.logger.name_to_value["train/bandwidth"] == 100


def test_a_temperature_that_was_frozen_can_learn_again():
    compiled, plain = started("auto"), started(False)
    for is_learned in (False, True):
        for model in (compiled, plain):
            model.log_ent_coef.requires_grad_(is_learned)
            go_on(model)
    assert compiled.is_compiled
    assert_alike(compiled, plain)


def test_a_learner_that_is_kept_between_rounds_is_checked_too():
    model = started("auto")
    learner = model._make_learner()
    model._make_learner = lambda: learner
    before = go_on(model).actor.requires_grad_(False).parameters_to_vector()
    assert (go_on(model).actor.parameters_to_vector() == before).all()


def test_autocast_runs_uncompiled():
    model = started("auto")
    model.policy.set_training_mode(True)
    snapshot = switch.Snapshot(model.assemble_learner(), is_forced=False)
    with th.autocast("cpu"):
        assert not snapshot.is_current(model.assemble_learner(), is_forced=False)
        assert "autocast" in switch.Snapshot(model.assemble_learner(), is_forced=False).obstacle


def test_compile_true_notices_own_code_that_keeps_state():
    with pytest.warns(UserWarning, match="it changes Python state"):
        assert not started(True, policy_kwargs=dict(net_arch=[8], features_extractor_class=Fading)).is_compiled


def test_a_setting_that_keeps_changing_stops_the_compiling(graphs, monkeypatch):
    monkeypatch.setattr(switch, "MOST_TRACES_PER_PHASE", 2)
    compiled, plain = started("auto"), started(False)
    with pytest.warns(UserWarning, match="keep changing"):
        for batch_size in range(2, 6):
            for model in (compiled, plain):
                model.batch_size = batch_size
                go_on(model, 1)
    assert len(graphs) == 2
    assert_alike(compiled, plain)


def test_compiling_at_once_leaves_no_state_for_weights_that_have_not_stepped():
    compiled, plain = (tiny_model(compile=mode, policy_delay=5).learn(18) for mode in (True, False))
    assert compiled.is_compiled and state(compiled)["actor.optimizer"] == {}
    assert_alike(compiled, plain)


def leaky(self, inputs):
    return th.maximum(inputs, 0.5 * inputs)


# The owner, the name and the new value, and whether "auto" can still compile.
PATCHES = {
    "a layer's method": (nn.ReLU, "forward", leaky, False),
    "an inherited method": (GaussianActor, "noise", lambda self, features, n: th.zeros(len(features), n, 1), False),
    "a function of PyTorch's": (nn.functional, "relu", lambda inputs, inplace: inputs.tanh(), False),
    "another known method": (nn.ReLU, "forward", nn.Tanh.forward, True),
    "a constant": (actors_base, "LOG_STD_MAX", -1.0, True),
}


@pytest.mark.parametrize("name", PATCHES)
def test_a_patched_class_or_module_takes_effect_until_it_is_restored(name, graphs, monkeypatch):
    *patch, stays_compiled = PATCHES[name]
    compiled, plain, unchanged = started("auto"), started(False), go_on(started(False))
    with monkeypatch.context() as patcher:
        patcher.setattr(*patch)
        assert_alike(go_on(compiled), go_on(plain))
    assert compiled.is_compiled == stays_compiled and weights(plain) != weights(unchanged)
    assert_alike(go_on(compiled), go_on(plain))
    assert compiled.is_compiled and len(graphs) == 1 + stays_compiled


def test_a_profiler_stays_in_place_and_hides_no_patch(monkeypatch, request):
    def profile(*_):
        pass

    monkeypatch.setattr(lookups, "_has_run", set())
    request.addfinalizer(lambda: sys.setprofile(None))
    sys.setprofile(profile)
    model = started("auto", n_updates=2)
    assert model.is_compiled and sys.getprofile() is profile
    monkeypatch.setattr(nn.ReLU, "forward", leaky)
    assert not go_on(model).is_compiled


def test_a_patch_of_code_that_only_a_later_phase_runs_is_not_compiled(monkeypatch):
    monkeypatch.setattr(lookups, "_has_run", set())
    model, calls = started("auto", target_update_interval=4), []
    monkeypatch.setattr("sb3_maxent.networks.targets.lerp_all", lambda *_: calls.append(model._n_updates))
    assert not go_on(model, 9).is_compiled and set(calls) == {3, 7, 11}


SHRINKING = 0.1


class Shrunk(GaussianActor):
    def noise(self, features, n):
        return SHRINKING * super().noise(features, n)


def test_compile_true_follows_the_globals_of_own_code(monkeypatch):
    compiled, plain = (started(mode, policy_kwargs=dict(net_arch=[8], actor_class=Shrunk)) for mode in (True, False))
    monkeypatch.setitem(globals(), "SHRINKING", 2.0)
    assert_alike(go_on(compiled), go_on(plain))
    assert compiled.is_compiled
