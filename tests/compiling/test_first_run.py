"""Which runs compile, what another process builds for them meanwhile, and what they say while they wait."""

import math
import pickle
import sys
import time

import pytest

from sb3_maxent import SAC, SQL, HierarchicalSAC
from sb3_maxent.compiling import acting, background, inductor, switch, timing
from tests.compiling.twins import needs_compiler
from tests.saving.runs import TINY, AtStep, lower_level, short_pendulum, tiny_model, weights

WARM_UP = TINY["learning_starts"]


@pytest.fixture(autouse=True)
def short_counts(any_run_is_long, monkeypatch):
    """The update switches at 4 in runs of 10, and acting at 8 in runs of 14."""
    monkeypatch.setattr(timing, "PAYBACK_UPDATES", {True: 6, False: 6})
    monkeypatch.setattr(switch, "UNCOMPILED_UPDATES", 4)
    monkeypatch.setattr(acting, "UPDATES_BEFORE_COMPILING", 8)


def spare_core(monkeypatch):
    for module in (acting, switch):
        monkeypatch.setattr(module, "has_spare_core", lambda: True)


@pytest.mark.parametrize(("n_updates", "n_graphs"), [(9, 0), (10, 1), (14, 2)])
def test_only_a_run_that_is_long_enough_compiles(n_updates, n_graphs, graphs):
    tiny_model(train_freq=2).learn(WARM_UP + 2 * n_updates)
    assert len(graphs) == n_graphs


def test_many_short_calls_compile_once_they_add_up(graphs):
    model = tiny_model(learning_starts=0)
    assert [model.learn(4).is_compiled for _ in range(3)] == [False, False, True]


def test_a_resumed_run_knows_that_it_is_long(graphs, tmp_path):
    tiny_model().learn(WARM_UP + 12, AtStep(WARM_UP + 2, lambda model: model.save_checkpoint(tmp_path)))
    model = type(tiny_model()).load_checkpoint(tmp_path, short_pendulum(), device="cpu")
    assert model.learn(4, reset_num_timesteps=False).is_compiled


def test_a_run_and_its_resume_agree_on_its_length_after_a_callback_has_changed_that(graphs, tmp_path):
    callbacks = [
        AtStep(WARM_UP + 1, lambda model: setattr(model, "gradient_steps", 2)),
        AtStep(WARM_UP + 2, lambda model: model.save_checkpoint(tmp_path)),
    ]
    unbroken, resumed = tiny_model().learn(WARM_UP + 5, callbacks), SAC.load_checkpoint(tmp_path, short_pendulum(), "cpu")
    assert weights(resumed.learn(3, reset_num_timesteps=False)) == weights(unbroken)


def test_an_endless_run_is_long(graphs):
    assert tiny_model().learn(math.inf, AtStep(WARM_UP + 7, lambda _: False)).is_compiled


def test_a_level_plans_one_update_for_each_decision(graphs):
    model = tiny_model(algorithm=HierarchicalSAC, lower_level=lower_level(), latent_hold=4).learn(WARM_UP + 28)
    assert model.owners.trainer.n_planned == 7 and not model.is_compiled


def test_tracing_ahead_gives_the_graphs_that_are_needed_and_changes_no_result(graphs, monkeypatch):
    def run():
        return weights(tiny_model(algorithm=SQL, policy_delay=2).learn(WARM_UP + 16))

    expected, needed, ahead = run(), set(graphs), []
    spare_core(monkeypatch)

    def note(graph, examples):
        ahead.append(inductor._cache_key(background._module(background._nodes(graph.graph)), examples))

    monkeypatch.setattr(background, "build_ahead", note)
    assert run() == expected
    assert len(ahead) == 3 and set(ahead) == needed


@needs_compiler
@pytest.mark.slow
def test_another_process_builds_the_libraries_and_ends(monkeypatch, tmp_path):
    def wait(_model):
        [worker] = background._workers
        background.dismiss()
        assert worker.wait(300) == 0

    def run(callback=None):
        model = tiny_model(policy_kwargs=dict(net_arch=[4], n_critics=1)).learn(WARM_UP + 16, callback)
        assert model.is_compiled and model.owners.controller.switch.is_compiled
        return weights(model)

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "here"))
    expected = run()
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "there"))
    monkeypatch.setattr(inductor, "_compile", lambda *_: pytest.fail("The run has compiled."))
    spare_core(monkeypatch)
    assert run(AtStep(WARM_UP + 3, wait)) == expected
    here, there = ({path.name for path in (tmp_path / name).glob("sb3_maxent/*")} for name in ("here", "there"))
    assert here == there


@pytest.fixture
def stopped_run(graphs, monkeypatch, tmp_path):
    """A function that starts a worker with this code, in a run that ends before its switch, and returns the worker."""

    def run(code):
        monkeypatch.setattr(background, "START", code)
        tiny_model().learn(1000, AtStep(WARM_UP + 3, lambda _: False))
        return background._workers[-1]

    spare_core(monkeypatch)
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(background, "_workers", [])
    yield run
    background._end_workers()


def test_the_worker_ends_after_a_run_that_stops_early(stopped_run):
    assert stopped_run("import sys; sys.stdin.read()").wait(10) == 0


def test_the_worker_starts_although_the_search_path_holds_other_objects_than_text(stopped_run, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", [*sys.path, tmp_path])
    assert stopped_run("import sys; sys.path[:] = {!r}; sys.stdin.readline()").wait(10) == 0


def test_a_worker_that_is_ended_leaves_no_files(stopped_run, tmp_path):
    stopped_run("import time; time.sleep(60)")
    jobs = [pickle.loads(path.read_bytes()) for path in tmp_path.glob("*/*.job")]
    jobs[0].entry.with_suffix(".partial").mkdir()
    background._end_workers()
    assert {path.suffix for path in tmp_path.glob("*/*")} <= {".lock"}


@pytest.mark.parametrize(("seconds", "said"), [(0, ""), (0.3, "Waiting.\n")])
def test_only_a_long_wait_is_announced(seconds, said, monkeypatch, capsys):
    monkeypatch.setattr(timing, "SILENT_SECONDS", 0.15)
    with timing.announced("Waiting."):
        time.sleep(seconds)
    assert capsys.readouterr() == ("", said)


def test_a_silent_run_announces_a_slow_switch(graphs, monkeypatch, capsys):
    monkeypatch.setattr(timing, "SILENT_SECONDS", 0.001)
    tiny_model(verbose=0).learn(WARM_UP + 10)
    assert capsys.readouterr() == ("", "Switching to the compiled update.\n")
