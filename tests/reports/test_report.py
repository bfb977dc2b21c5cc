"""The report, on run folders whose numbers are known."""

import json
import os
import re
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree
from zipfile import ZipFile

import numpy as np
import pytest
from markdown_it import MarkdownIt
from matplotlib.figure import Figure
from matplotlib.image import imread
from matplotlib.text import Text

from sb3_maxent.reports.comparison import across_tasks
from sb3_maxent.reports.estimates import bootstrap, interquartile_mean
from sb3_maxent.reports.runs import logged_steps, read_runs
from sb3_maxent.saving.run_folder import Record
from tests.reports.reporting import Page, collect_figures, edit_monitor, report, tasks, write_run  # noqa: F401


def test_the_interval_of_a_mean_is_the_normal_one_for_many_seeds():
    sample = np.random.default_rng(0).normal(3, 2, 400)
    estimate, error = bootstrap([sample], np.mean), 1.96 * sample.std() / 20
    assert estimate.value == sample.mean()
    assert (estimate.value - estimate.low, estimate.high - estimate.value) == pytest.approx((error, error), rel=0.06)


def test_the_interquartile_mean_ignores_outliers_and_resamples_each_task_by_itself():
    assert interquartile_mean(np.array([-1000, 1, 2, 3, 5, 10, 20, 1000]), axis=-1) == 5
    estimate = bootstrap([np.zeros(6), np.ones(6)], interquartile_mean)
    assert (estimate.low, estimate.value, estimate.high) == (0.5, 0.5, 0.5)


def test_scores_across_tasks_do_not_depend_on_a_task_s_scale():
    for env, scale in (("Small-v0", 1), ("Large-v0", 1000)):
        for seed, (good, poor) in enumerate([(10, 1), (8, 4)] if scale == 1 else [(10, 2), (6, 9)]):
            write_run("good", seed, good * scale, env)
            write_run("poor", seed, poor * scale, env)
    write_run("partial", 0, 5, "Small-v0")
    rows = {row.label: row for row in across_tasks(tasks())}
    assert (rows["good"].estimate.value, rows["poor"].estimate.value) == pytest.approx((0.9, 0.3))
    assert rows["partial"].estimate is None and rows["partial"].notes == ["no finished run on Large-v0"]


def test_unfinished_runs_with_other_settings_leave_the_interquartile_mean_alone(figures):
    for env, length in (("A-v0", 1000), ("B-v0", 2000)):
        write_run("sql", 0, 5, env, length)
        write_run("sql", 0, 5, env, 9000, steps=300)
    assert report().rows["sql"][:2] == ["1.00", "2"]


def test_an_env_with_other_arguments_is_another_task():
    write_run("sql", 0, 5, env_kwargs={"g": 2})
    write_run("sac", 0, 5, env_kwargs={"g": 2})
    assert [task.env for task in tasks()] == ["Task-v0"]
    write_run("td3", 0, 5)
    assert {task.env: len(task.series) for task in tasks()} == {"Task-v0": 1, "Task-v0 (g=2)": 2}


def test_a_stray_log_hides_no_run_below_it():
    Path("logs/evaluations.npz").write_bytes((write_run("sql", 0, 5) / "evaluations.npz").read_bytes())
    assert [run.name for run in read_runs(Path("logs")) if not run.problem] == ["sql/Task-v0_1"]


def test_curves_against_steps_and_wall_time(figures):
    write_run("sql", 0, 90)
    write_run("sql", 1, 270)
    assert report().rows["sql"] == ["180.0 (each: 90.0, 270.0)", "2", "1,000", "8.3", ""]
    by_steps, by_time, _ = figures[0].axes
    steps = np.arange(100, 1001, 100)
    np.testing.assert_allclose(by_steps.lines[0].get_data(), [steps, (steps - 100) / 5])
    np.testing.assert_allclose(by_time.lines[0].get_data(), [steps / 2 / 60, (steps - 100) / 5])


def test_runs_that_would_mislead_are_marked_and_not_averaged(figures):
    write_run("sql", 0, 10)
    write_run("sql", 1, 5000, steps=400)
    write_run("sql", 0, 5000)
    write_run("sql", 2, np.nan)
    Path("logs/sql/Task-v0_5").mkdir()
    Record("Task-v0", 3, read_runs(Path("logs"))[0].settings).write(Path("logs/sql/Task-v0_5"))
    rows = report().rows
    assert rows["sql"] == ["10.0", "1", "1,000", "8.3", "4 left out"]
    assert [rows[f"sql/Task-v0_{number}"][-1].removeprefix("left out, ") for number in range(1, 6)] == [
        "",
        "unfinished: 400 of 1,000 steps",
        "repeats the seed of sql/Task-v0_1",
        "a return is not finite",
        "unfinished: 0 of 1,000 steps",
    ]


def test_other_settings_and_lengths_are_kept_apart(figures):
    write_run("sql", 0, 10, tau=0.1)
    write_run("sql", 1, 20, tau=0.1, length=2000)
    write_run("tuned/sql", 0, 30, tau=0.2)
    page = report()
    assert page.rows["sql (n_timesteps=1000)"] == ["10.0", "1", "1,000", "8.3", "unequal lengths"]
    assert page.rows["sql (n_timesteps=2000)"][:3] == ["20.0", "1", "2,000"]
    assert ["tuned/sql", "1.00", "1", "unequal lengths on Task-v0"] in page.all_rows
    assert "sql (n_timesteps=1000)" not in report("--algos", "tuned/sql").rows


def test_seeds_that_a_callback_stopped_are_averaged_only_where_all_have_data(figures):
    for seed, steps in enumerate([1000, 500]):
        Record("Task-v0", seed, {"n_timesteps": 1000}, finished=True).write(write_run("sql", seed, 90, steps=steps))
    assert report().rows["sql"][2::2] == ["500 to 1,000", "unequal lengths"]
    assert figures[0].axes[0].lines[0].get_xdata()[-1] == 500


def test_a_variant_on_one_task_is_joined_with_the_other_tasks():
    write_run("sql", 0, 10, "One-v0", tau=0.1)
    write_run("sql", 0, 5, "One-v0", tau=0.2)
    write_run("sql", 0, 10, "Two-v0")
    assert {row.label: row.estimate.value for row in across_tasks(tasks())} == {"sql (tau=0.1)": 1, "sql (tau=0.2)": 0.75}


def test_one_run_without_evaluations_puts_its_whole_task_on_training_returns():
    write_run("sql", 0, 10)
    write_run("sac", 0, 20, evaluated=False)
    (task,) = tasks()
    assert not task.is_evaluated and [series.returns.last_values.tolist() for series in task.series] == [[19], [9]]


def test_resaved_cut_and_damaged_files(figures):
    monitor = write_run("sql", 0, 10, evaluated=False) / "0.monitor.csv"
    monitor.write_bytes(f"{monitor.read_text()}-3.5,1".replace("\n", "\r\n").encode("utf-8-sig"))
    folder = write_run("sql", 1, 10)
    for name in ("evaluations.npz", "Task-v0.zip"):
        (folder / name).write_bytes((folder / name).read_bytes()[:50])
    (write_run("sql", 2, 99) / "Task-v0/args.yml").write_text("{")
    rows = report().rows
    assert rows["sql"][:2] == ["9.00 (each: 9.00, 9.00)", "2"]
    assert rows["sql/Task-v0_2"][-1] == "cannot read evaluations.npz; cannot read the final model"
    assert rows["sql (unknown settings)"][0] == "98.0"


def test_python_objects_in_the_zoo_s_files_are_only_described():
    (write_run("sql", 0, 10) / "Task-v0/config.yml").write_text("made: !!python/object/apply:os.mkdir [made]")
    assert read_runs(Path("logs"))[0].settings["made"] == {"object/apply:os.mkdir": ["made"]}
    assert not Path("made").exists()


def test_every_format_is_written_and_names_stay_text_in_each(monkeypatch):
    algo, env = r"_a_ <i>&amp; $\frac$ | *b* [c](d) `e`", '<b title="x">$^$ 任务-v0'
    write_run(algo, 0, 10, env)
    texts, savefig = [], Figure.savefig

    def save_and_read(figure, *args, **kwargs):
        savefig(figure, *args, **kwargs)
        texts.append({text.get_text() for text in figure.findobj(Text)})

    monkeypatch.setattr(Figure, "savefig", save_and_read)
    page = report()
    markdown = Page(MarkdownIt("js-default").render(Path("report/results.md").read_text(encoding="utf-8")))
    assert page.all_rows == markdown.all_rows and {algo, f"{algo}/{env}_1"} <= page.rows.keys()
    assert not {"i", "b", "em", "code"} & {*page.tags, *markdown.tags} and "a" not in markdown.tags
    assert {algo, env} <= texts[0] and algo in texts[-1]
    assert "font lacks characters of 1 of the names" in Path("report/results.md").read_text(encoding="utf-8")
    pictures = re.findall(r'src="(.*?)"', Path("report/index.html").read_text(encoding="utf-8"))
    assert len(pictures) == 2 and all(imread(Path("report", name)).std() > 0 for name in pictures)
    links = re.findall(r'href="(.*?)"', Path("report/index.html").read_text(encoding="utf-8"))
    assert {*links, "index.html"} == {path.name for path in Path("report").iterdir()}
    pdf, svg = (Path("report", pictures[1]).with_suffix(suffix).read_bytes() for suffix in (".pdf", ".svg"))
    assert pdf.startswith(b"%PDF") and b"/Type3" not in pdf and b"CreationDate" not in pdf
    assert ElementTree.fromstring(svg).tag.endswith("svg") and b"dc:date" not in svg


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-f nowhere", "nowhere is not a folder. Pass"),
        ("-f empty", "empty holds no runs. Pass"),
        ("--algos sqll", "Did you mean 'sql'"),
        ("-o notes.txt", "Cannot write the report"),
    ],
)
def test_a_wrong_path_gets_one_line(arguments, message):
    write_run("sql", 0, 10)
    Path("empty/sql/Task-v0_1/Task-v0").mkdir(parents=True)  # as -optimize leaves it
    Path("notes.txt").touch()
    with pytest.raises(SystemExit, match=message) as stop:
        report(*arguments.split())
    assert "\n" not in stop.value.code


FRAME_SKIP = [{"rl_zoo3.wrappers.FrameSkip": {"skip": 4}}]


def test_frames_are_not_taken_for_steps(figures):
    folders = [write_run("sql", seed, 90, steps=300 if seed else 1000, env_wrapper=FRAME_SKIP) for seed in range(4)]
    for folder in folders:
        edit_monitor(folder, lambda text: text.replace(",100,", ",400,"))
    for folder in folders[2:]:  # killed, with and without a periodic model
        (folder / "Task-v0.zip").unlink()
        (folder / "evaluations.npz").unlink()
    (folders[2] / "rl_model_200_steps.zip").touch()

    finished, *others = read_runs(Path("logs"))
    assert (finished.steps, finished.problem) == (1000, None)
    np.testing.assert_allclose([finished.training.steps, finished.evaluations.seconds * 2], [np.arange(100, 1001, 100)] * 2)
    assert [run.problem for run in others] == [f"unfinished: at least {steps} of 1,000 steps" for steps in (300, 200, 0)]
    assert logged_steps(folders[1]) == 300
    assert report().rows["sql"] == ["90.0", "1", "1,000", "8.3", "3 left out"]


def test_episodes_keep_their_order_where_a_resume_restarted_the_clock():
    folder = write_run("sql", 0, 90, evaluated=False)
    edit_monitor(folder, lambda text: text.replace(",450.0", ",50.0").replace(",500.0", ",100.0"))
    (run,) = read_runs(Path("logs"))
    assert (run.training.returns[-1], run.training.seconds[-1]) == (89, 500)
    assert "clock of 0.monitor.csv goes back" in run.notes[0]


def test_rows_that_were_logged_twice_do_not_lengthen_a_run():
    edit_monitor(write_run("sql", 0, 90), lambda text: text + "89,100,501\n" * 3)
    (run,) = read_runs(Path("logs"))
    assert run.steps == run.training.steps[-1] == 1000 and "hold 1,300 steps" in run.notes[0]


@pytest.mark.parametrize("own", ["0.monitor.csv", "monitor.csv"])
def test_a_copy_of_a_monitor_file_is_named_and_left_out(figures, own):
    folder = write_run("sql", 0, 90, steps=600)
    edit_monitor(folder, lambda text: text, f"Copy of {own}")
    (folder / "0.monitor.csv").rename(folder / own)
    _, steps, notes = report().rows["sql/Task-v0_1"]
    assert steps == "600" and "unfinished" in notes and f"Copy of {own}" in notes


def by_falling_return(text):
    lines = text.splitlines(keepends=True)
    return "".join(lines[:2] + lines[:1:-1])


@pytest.mark.parametrize(
    ("edit", "encoding"),
    [
        (lambda text: text.replace(",", ";"), "utf-8-sig"),
        (lambda text: text.replace(",", ";").replace(".", ",") + ";;\n", "cp1252"),
        (lambda text: text.replace(",", "\t").replace("\n", "\r\n"), "utf-16"),
        (lambda text: text.replace('#{"t_start": 0}', '"#{""t_start"": 0}",,').replace("r,l,t", '"r","l","t"'), "utf-8"),
        (lambda text: text.partition("\n")[2].rstrip(), "utf-8"),
        (by_falling_return, "utf-8"),
    ],
    ids=["semicolons", "decimal commas", "tabs", "quotes", "no comment", "sorted"],
)
def test_a_monitor_file_that_a_spreadsheet_saved_reads_the_same(edit, encoding):
    write_run("sql", 0, 10)
    edit_monitor(write_run("sql", 1, 10), edit, encoding=encoding)
    original, resaved = read_runs(Path("logs"))
    assert resaved.notes == []
    np.testing.assert_equal(vars(resaved.training), vars(original.training))


def record_with(**fields):
    return json.dumps({"env": "Task-v0", "seed": 1, "settings": {}, **fields})


@pytest.mark.parametrize(
    ("name", "content", "note"),
    [
        *(
            ("0.monitor.csv", f"#{{}}\nr,l,t\n{row}\n1,1,9\n", "cannot read 0.monitor.csv")
            for row in ("1,inf,1", "1,-5,1", "1,2.5,1", "1,5,inf", "1,,1", 'x,"1')
        ),
        ("0.monitor.csv", "#{}\nr;l;t\n1.5;1,000;2.5\n", "cannot read 0.monitor.csv"),
        ("0.monitor.csv", "#{}\nr,l,t\n1,5,100,2,5\n", "cannot read 0.monitor.csv (Expected 3 fields in line 3, saw 5)"),
        ("0.monitor.csv", "#{}\nr,l,r\n1,5,9\n", "cannot read 0.monitor.csv (it needs one column each named r, l and t)"),
        ("evaluations.npz", dict(timesteps=[np.inf], results=[[1]]), "cannot read evaluations.npz"),
        ("evaluations.npz", dict(timesteps=[1, 2], results=[1, 2, 3, 4]), "cannot read evaluations.npz"),
        ("evaluations.npz", dict(timesteps=[1000], results=[[1e308]]), "not finite"),
        ("Task-v0/args.yml", "{env: Task-v0, seed: 1, n_timesteps: .inf}", "cannot read args.yml"),
        ("sweep.json", record_with(settings=[1]), "cannot read sweep.json"),
        ("sweep.json", record_with(settings={"n_timesteps": "many"}), "cannot read sweep.json"),
    ],
)
def test_an_odd_file_is_named_and_the_report_goes_on(figures, name, content, note):
    write_run("sac", 0, 10)
    path = write_run("sql", 1, 10) / name
    np.savez(path, **content) if isinstance(content, dict) else path.write_text(content)
    rows = report().rows
    assert note in rows["sql/Task-v0_1"][-1] and rows["sac"][1:3] == ["1", "1,000"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_folder_name_that_is_not_utf_8_is_drawn():
    write_run(os.fsdecode(b"caf\xe9"), 0, 10)
    assert report().rows["caf?"][0] == "10.0"


def test_stray_settings_hide_no_run():
    folder = write_run("sql", 0, 10)
    shutil.copytree(folder / "Task-v0", "logs/backup")
    shutil.copy(folder / "Task-v0/args.yml", folder)
    assert [run.name for run in read_runs(Path("logs")) if not run.problem] == ["sql/Task-v0_1"]


@pytest.mark.skipif(os.name != "posix" or os.geteuid() == 0, reason="needs permissions that bind")
def test_a_forbidden_folder_is_named():
    write_run("sql", 0, 10)
    (folder := write_run("sql", 1, 10)).chmod(0)
    try:
        assert [run.problem for run in read_runs(Path("logs"))] == [None, "the folder cannot be read"]
    finally:
        folder.chmod(0o700)


def write_offline_run(algo, seed, offline_updates, steps=1000, dataset_id="a" * 64, **hyperparams):
    """Write a run of 1,000 steps that begins with offline updates. Those are in its evaluations, and not in its monitor."""
    folder = write_run(algo, seed, 90, steps=steps, dataset="data.npz", offline_updates=offline_updates, **hyperparams)
    n_offline = steps if offline_updates == "all" else min(offline_updates, steps)
    edit_monitor(folder, lambda text: "".join((lines := text.splitlines(True))[:2] + lines[2 + n_offline // 100 :]))
    data = {"num_timesteps": steps, "_total_timesteps": 1000, "offline_timesteps": n_offline, "_dataset_id": dataset_id}
    with ZipFile(folder / "Task-v0.zip", "w") as archive:
        archive.writestr("data", json.dumps(data))
    return folder


def test_runs_that_obeyed_masks_are_not_pooled_with_those_that_did_not():
    for seed, obeys in enumerate([False, True]):
        with ZipFile(write_run("sac", seed, 90) / "Task-v0.zip", "w") as archive:
            archive.writestr("data", json.dumps({"num_timesteps": 1000, "_total_timesteps": 1000, "action_masking": obeys}))
    assert [run.settings.get("action_masking") for run in read_runs(Path("logs"))] == [None, True]


def test_offline_updates_are_not_called_environment_steps(figures):
    write_offline_run("cql", 0, 600)
    write_run("sac", 0, 90)
    rows = report().rows
    assert rows["cql"] == ["90.0", "1", "600", "400", "8.3", "unequal lengths"]
    assert (rows["sac"][2:4], rows["cql/Task-v0_1"]) == (["0", "1,000"], ["0", "600", "400", ""])
    by_steps, by_time, _ = figures[0].axes
    assert by_steps.get_xlabel() == "Offline updates + environment steps"
    np.testing.assert_allclose(by_time.lines[0].get_xdata(), np.arange(100, 1001, 100) / 2 / 60)
    marks = [[line.get_xdata()[0] for line in axes.lines if line.get_linestyle() == "--"] for axes in (by_steps, by_time)]
    assert marks == [[600], [5]]


def test_a_run_that_stays_offline_has_no_wall_time(figures):
    write_offline_run("cql", 0, "all")
    (write_offline_run("cql", 1, "all") / "evaluations.npz").unlink()
    rows = report().rows
    assert rows["cql"] == ["90.0", "1", "1,000", "0", "–", "1 left out"]
    assert "lower --eval-freq" in rows["cql/Task-v0_2"][-1]
    assert figures[0].axes[0].get_xlabel() == "Offline updates" and len(figures[0].axes[0].lines) == 1


@pytest.mark.parametrize("lost", ["Task-v0/config.yml", "Task-v0.zip"])
@pytest.mark.parametrize("frames", [100, 400])
def test_training_episodes_come_after_the_offline_updates(lost, frames):
    folder = write_offline_run("cql", 0, 600, env_wrapper=FRAME_SKIP if frames > 100 else None)
    edit_monitor(folder, lambda text: text.replace(",100,", f",{frames},"))
    (folder / lost).unlink()
    (run,) = read_runs(Path("logs"))
    assert (run.offline_updates, run.env_steps, run.training.steps.tolist()) == (600, 400, [700, 800, 900, 1000])


def test_an_unfinished_run_says_in_which_part_it_is():
    write_offline_run("cql", 0, 600, steps=300)
    folder = write_offline_run("cql", 1, 600, steps=700)
    for name in ("Task-v0.zip", "evaluations.npz"):
        (folder / name).unlink()
    problems = [run.problem.removeprefix("unfinished: ") for run in read_runs(Path("logs"))]
    assert problems == ["at least 300 of 600 offline updates", "100 of 400 environment steps"]
    assert logged_steps(folder) == 700


def test_runs_on_different_data_under_one_name_are_kept_apart():
    write_offline_run("cql", 0, "all")
    write_offline_run("cql", 1, "all")
    assert [series.label for series in tasks()[0].series] == ["cql"]
    write_offline_run("cql", 2, "all", dataset_id="b" * 64)
    counts = {series.label: len(series.counted) for series in tasks()[0].series}
    assert counts == {"cql (data=aaaaaaaa)": 2, "cql (data=bbbbbbbb)": 1}
