"""Sweeps on a real Dask scheduler with two workers, all on 127.0.0.1."""

import shutil
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest

from sb3_maxent import SAC
from sb3_maxent.cli import main
from sb3_maxent.sweeps.folders import is_finished
from sb3_maxent.sweeps.sweep import sweep
from tests.sweeps.processes import SHORT, free_port, has_ended, held_processes, wait_until
from tests.sweeps.test_sweep_processes import ENV_ID, MODEL, NAME, planned_job, start_steps

dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")
cluster = pytest.importorskip("sb3_maxent.sweeps.cluster")

pytestmark = pytest.mark.slow


@pytest.fixture
def address(start_python):
    address, private = f"tcp://127.0.0.1:{free_port()}", "--no-dashboard --dashboard-address 127.0.0.1:0"
    start_python(f"distributed.cli.dask_scheduler --host {address} {private}")
    options = f"--host 127.0.0.1 {private} --no-nanny --nthreads 1 --local-directory scratch"
    for _ in range(2):
        start_python(f"distributed.cli.dask_worker {address} {options}")
    with distributed.Client(address, set_as_default=False, timeout=120) as client:
        client.wait_for_workers(2, timeout=120)
    return address


def test_the_run_of_a_killed_worker_is_resumed_by_the_other(address, capsys):
    def kill_a_worker():
        try:
            runs = held_processes(2)
            assert runs[0].ppid() != runs[1].ppid()
            runs[0].parent().kill()
            wait_until(lambda: has_ended(runs[0].pid), seconds=50)
        finally:
            shutil.rmtree("held")

    Path("held").mkdir()
    with ThreadPoolExecutor(1) as pool:
        killing = pool.submit(kill_a_worker)
        main(f"sweep --algos sac_maxent --envs {ENV_ID} --seeds 0 1 --scheduler {address} {SHORT}".split())
        killing.result()

    assert "2 finished, 0 failed." in capsys.readouterr().out
    folders = list(Path("logs/sac_maxent").glob(f"{NAME}_*"))
    unbroken, (first, second) = sorted(map(start_steps, folders), key=len)
    assert unbroken == [0] and first == 0 and second >= 70
    for folder in folders:
        assert np.load(folder / "evaluations.npz")["timesteps"].tolist() == [60, 120, 180, 240]


def test_a_stopped_run_is_finished_by_a_worker_that_cannot_see_the_log_folder(address, monkeypatch):
    job, stop = planned_job(), threading.Event()
    Path("held").mkdir()
    with cluster.cluster_runner(address, Path("logs")) as runner, ThreadPoolExecutor(1) as pool:
        running = pool.submit(runner, job, stop.is_set)
        try:
            (run,) = held_processes(1)
        finally:
            stop.set()
        assert isinstance(running.exception(), CancelledError)
        wait_until(lambda: has_ended(run.pid), seconds=50)
    shutil.rmtree("held")
    assert not is_finished(job.folder)

    # The workers look for the client's token in vain, as on a machine of their own.
    monkeypatch.setattr(cluster, "NamedTemporaryFile", lambda **_: nullcontext(SimpleNamespace(name="logs/unseen")))
    with cluster.cluster_runner(address, Path("logs")) as runner:
        assert sweep(["sac_maxent"], [ENV_ID], [0], SHORT.split(), Path("logs"), runner, n_jobs=1) == 0
    assert is_finished(job.folder) and SAC.load(job.folder / MODEL).num_timesteps == 240
    assert start_steps(job.folder)[1] >= 70
    assert f"Saving to {Path('scratch').absolute()}" in (job.folder / "sweep.log").read_text()
    assert not list(Path("scratch").rglob("*.zip"))


def test_a_grid_on_the_cluster_gives_each_setting_its_run(address):
    grid = "--grid tau 0.1 0.2 -n 24 --eval-episodes 1 -conf small.yml"
    main(f"sweep --algos sac_maxent --envs Pendulum-v1 --seeds 0 --scheduler {address} {grid}".split())
    assert [SAC.load(path).tau for path in sorted(Path("logs").glob("*/*/Pendulum-v1.zip"))] == [0.1, 0.2]


def test_a_wrong_address_gets_one_line():
    command = f"sweep --algos sql --envs Pendulum-v1 --scheduler 127.0.0.1:{free_port()}"
    with dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}), pytest.raises(SystemExit) as stop:
        main(command.split())
    assert stop.value.code.startswith("There is no Dask scheduler at 127.0.0.1") and "\n" not in stop.value.code


def test_dasks_setting_for_malloc_does_not_reach_the_run(monkeypatch):
    def note_variables(command, env, **options):
        seen.append(env)
        raise OSError("not started")

    seen, job = [], planned_job()
    monkeypatch.setattr(cluster, "get_worker", MagicMock())
    monkeypatch.setattr("subprocess.Popen", note_variables)
    from_dask = str(dask.config.get("distributed.nanny.pre-spawn-environ")["MALLOC_TRIM_THRESHOLD_"])
    for value in (from_dask, "123456789"):
        monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", value)
        with pytest.raises(OSError, match="not started"):
            cluster._train(job)
    assert [env.get("MALLOC_TRIM_THRESHOLD_") for env in seen] == [None, "123456789"]
