"""When an update is compiled, what is said of it, and what happens without a compiler."""

import json
import signal
import subprocess
import sys
import zipfile
from functools import partial

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.utils import LinearSchedule
from torch.utils._pytree import tree_map_only

from sb3_maxent import SAC, NonFiniteError
from sb3_maxent.compiling import inductor, switch
from sb3_maxent.errors import CompilationError
from tests.compiling.twins import go_on, needs_compiler, started
from tests.saving.runs import CHILD_ENVIRONMENT, TINY, AtStep, run_python, tiny_model, weights
from tests.tasks import SpacesEnv, box

WARM_UP = TINY["learning_starts"]


@pytest.fixture
def early_switch(monkeypatch):
    monkeypatch.setattr(switch, "UNCOMPILED_UPDATES", 4)


@pytest.fixture
def no_compiler(tmp_path):
    with th._inductor.config.patch({"cpp.cxx": (str(tmp_path / "g++"),)}):
        yield


def test_auto_switches_after_2000_updates_also_within_a_round(graphs):
    model = started("auto", n_updates=1)
    assert SAC("MlpPolicy", "Pendulum-v1", buffer_size=1).compile == "auto"
    model._n_updates = 1997
    model.train(3, 8)
    assert not model.is_compiled and not graphs
    model._n_updates = 1999
    model.train(2, 8)
    assert model.is_compiled and len(graphs) == 1


def test_false_never_compiles(early_switch, graphs):
    assert not started(False, n_updates=6).is_compiled and not graphs


def test_runs_that_differ_only_in_numbers_have_the_same_graph(graphs):
    started(True)
    numbers = dict(gamma=0.9, tau=0.1, reward_scale=3.0, target_entropy=-0.3, ent_coef="auto_0.1", buffer_size=50)
    tiny_model(compile=True, learning_rate=LinearSchedule(0.1, 0.0, 1.0), seed=7, **numbers).learn(18)
    assert len(graphs) == 2 and graphs[0] == graphs[1]


def test_images_are_compiled_only_on_request():
    model = SAC("CnnPolicy", SpacesEnv(spaces.Box(0, 255, (1, 36, 36), np.uint8), box(1)), buffer_size=1, device="cpu")
    assert "convolutions" in switch.Snapshot(model.assemble_learner(), is_forced=False).obstacle
    assert switch.Snapshot(model.assemble_learner(), is_forced=True).obstacle is None


def test_without_a_compiler_auto_warns_once_and_trains_on(early_switch, no_compiler):
    with pytest.warns(UserWarning, match="uncompiled, because no C.. compiler was found.*install g") as caught:
        model = go_on(started("auto", n_updates=6))
    assert len(caught) == 1 and not model.is_compiled
    assert weights(model) == weights(go_on(started(False, n_updates=6)))


def test_without_a_compiler_true_raises_but_a_saved_model_opens(no_compiler, tmp_path):
    with pytest.raises(CompilationError, match=r"compile=True, but no C\+\+ compiler was found"):
        started(True)
    tiny_model(compile=True).save(tmp_path / "model")
    assert SAC.load(tmp_path / "model").predict([1.0, 0.0, 0.0])[0].shape == (1,)


def test_a_failed_compilation_costs_no_update(early_switch, graphs, monkeypatch):
    def fail(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(switch, "load_library", fail)
    with pytest.warns(UserWarning, match="compiling failed .OSError: No space left") as caught:
        model = started("auto", n_updates=8)
    assert len(caught) == 1
    assert weights(model) == weights(started(False, n_updates=8))
    with pytest.raises(CompilationError, match="No space left"):
        started(True)


def test_an_error_in_the_update_itself_is_not_blamed_on_the_compiler(graphs):
    model = started(True)
    model.critic.qf0[0] = th.nn.Linear(9, 8)
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied") as caught:
        go_on(model)
    assert not isinstance(caught.value, CompilationError)


def test_a_divergence_is_named_as_without_compiling(graphs):
    model = started(True)
    model.critic.qf0[0].weight.data.fill_(th.nan)
    with pytest.raises(NonFiniteError, match="critic_loss"):
        go_on(model)


def test_a_compiler_that_was_signalled_runs_again(monkeypatch, tmp_path):
    """Ctrl-C reaches the whole process group, while a run with checkpoints lives on to write one."""
    statuses = [-signal.SIGINT, 1]

    def compile_badly(*args, **kwargs):
        raise RuntimeError from subprocess.CalledProcessError(statuses.pop(0), "g++")

    monkeypatch.setattr(th._inductor, "aot_compile", compile_badly)
    with pytest.raises(RuntimeError):
        inductor._build(partial(inductor._compile, th.fx.GraphModule({}, th.fx.Graph()), []), tmp_path)
    assert not statuses


def test_saved_files_do_not_tell_whether_the_update_was_compiled(early_switch, graphs, tmp_path):
    compiled = started("auto", n_updates=6)
    uncompiled = started("auto", n_updates=3)
    assert compiled.is_compiled and not uncompiled.is_compiled
    contents = []
    for model in (compiled, uncompiled):
        model.save(tmp_path / "model.zip")
        with zipfile.ZipFile(tmp_path / "model.zip") as archive:
            layout = tree_map_only(th.Tensor, lambda tensor: (tensor.shape, tensor.dtype), model.get_parameters())
            contents.append((archive.namelist(), json.loads(archive.read("data")).keys(), layout))
    assert contents[0] == contents[1]


RESUME = """
import sys
from sb3_maxent import SAC
from sb3_maxent.compiling import switch, timing
from tests.saving.runs import short_pendulum, weights
switch.UNCOMPILED_UPDATES, timing.PAYBACK_UPDATES = 4, {True: 0, False: 0}
for folder in sys.argv[1:]:
    model = SAC.load_checkpoint(folder, short_pendulum(), device="cpu")
    print(weights(model.learn(model.remaining_timesteps, reset_num_timesteps=False)))
print("torch._inductor.compile_fx" in sys.modules)
"""


@needs_compiler
def test_a_resume_before_at_or_after_the_switch_is_exact_and_uses_the_cache(early_switch, tmp_path):
    folders = {step: tmp_path / str(step) for step in range(WARM_UP + 3, WARM_UP + 7)}
    savers = [AtStep(step, lambda model, folder=folder: model.save_checkpoint(folder)) for step, folder in folders.items()]
    unbroken = tiny_model(learning_rate=LinearSchedule(1e-2, 0.0, 1.0)).learn(WARM_UP + 20, savers)
    assert unbroken.is_compiled
    *resumed, has_compiled = run_python("-c", RESUME, *folders.values()).split()
    assert resumed == [weights(unbroken)] * 4 and has_compiled == "False"


COLD_START = """
import random, sys, numpy
from tests.saving.runs import tiny_model, weights
model = tiny_model(compile=True, policy_delay=99, policy_kwargs=dict(net_arch=[], n_critics=1)).learn(20)
print(weights(model), random.random(), numpy.random.random(), "torch._inductor.compile_fx" in sys.modules)
"""


@needs_compiler
@pytest.mark.slow
def test_of_several_processes_one_compiles_and_a_damaged_library_is_built_again(tmp_path):
    def run(n_processes):
        environment = {**CHILD_ENVIRONMENT, "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
        command = [sys.executable, "-c", COLD_START]
        processes = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) for _ in range(n_processes)]
        outputs = [process.communicate(timeout=600)[0].split() for process in processes]
        return {tuple(output[:-1]) for output in outputs}, sorted(output[-1] for output in outputs)

    results, have_compiled = run(3)
    assert len(results) == 1 and have_compiled == ["False", "False", "True"]
    for library in tmp_path.glob("sb3_maxent/*/*.so"):
        library.write_bytes(library.read_bytes()[:5000])
    assert run(1) == (results, ["True"])
