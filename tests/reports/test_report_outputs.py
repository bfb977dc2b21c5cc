"""What the report shows and writes: success rates, labels, intervals, figures and CSV files."""

import csv
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

from sb3_maxent.reports.differences import describe, differences, flattened
from sb3_maxent.reports.figures import COLORS, choose_looks
from sb3_maxent.reports.runs import read_runs
from sb3_maxent.saving.run_folder import Record
from tests.reports.reporting import collect_figures, edit_monitor, report, tasks, write_run  # noqa: F401


def add_successes(folder, successes):
    with np.load(folder / "evaluations.npz") as log:
        arrays = dict(log)
    np.savez(folder / "evaluations.npz", **arrays, successes=successes)


def add_monitor_column(folder, cells):
    def edit(text):
        comment, *lines = text.splitlines()
        return "\n".join([comment, *map(",".join, zip(lines, ["is_success", *cells], strict=True))])

    edit_monitor(folder, edit)


def test_success_rates_of_evaluations_get_a_column_and_a_row_of_panels(figures):
    for seed, last in enumerate([[True, True], [True, False]]):
        add_successes(folder := write_run("sql", seed, 90), [[False, False]] * 9 + [last])
        add_monitor_column(folder, ["False"] * 10)
    add_successes(write_run("sql", 2, 90, steps=500), np.zeros((5, 2)))
    write_run("sac", 0, 90)
    write_run("ppo", 0, 90, "Without-v0")
    rows = {row[0]: row[1:] for row in reversed(report().all_rows) if len(row) > 5}
    assert (rows["sql"][1], rows["sac"][1], rows["sac"][-1]) == ("75 (each: 50, 100)", "–", "0 of 1 seeds logged successes")
    assert len(rows["ppo"]) == len(rows["sql"]) - 1 and [len(figure.axes) for figure in figures] == [6, 3]
    by_steps = figures[0].axes[3]
    assert by_steps.get_ylabel() == "Evaluation success rate"
    assert [0] * 9 + [0.75] in [list(line.get_ydata()) for line in by_steps.lines]


@pytest.mark.parametrize(("no", "yes"), [("False", "True"), ("0.0", "1.0"), ("FALSE", "TRUE")])
def test_success_rates_come_from_the_monitors_if_the_evaluations_have_none(no, yes):
    add_monitor_column(write_run("sql", 0, 90, length=2000), [no] * 19 + [yes])
    (task,) = tasks()
    assert list(task.quantities) == ["Evaluation return", "Training success rate"]
    assert task.series[0].successes.counted[0].returns.tolist() == [0] * 19 + [0.5]


def test_unknown_successes_are_named_and_are_no_failures():
    add_monitor_column(write_run("sql", 0, 90), ["", "WAHR", "7", *["True"] * 7])
    (run,) = read_runs(Path("logs"))
    assert run.training_successes.returns.tolist() == [1] * 7 and run.training_successes.steps[0] == 400
    assert run.notes == ["is_success is missing or unreadable in 3 of 10 training episodes"]


@pytest.mark.parametrize("successes", [np.ones((10, 1)), np.ones((4, 2)), np.full((10, 2), 3), np.array([[1], None], object)])
def test_successes_that_do_not_fit_the_episodes_cost_no_return(successes):
    add_successes(write_run("sql", 0, 90), successes)
    (run,) = read_runs(Path("logs"))
    assert run.evaluation_successes is None and run.evaluations.returns[-1] == 90
    assert "successes are not used" in run.notes[0]


@pytest.mark.parametrize(("n_seeds", "cell"), [(4, r"25.0 \(each: 10.0, 20.0, 30.0, 40.0\)"), (5, r"30.0 \[1\d.0, 4\d.0\]")])
def test_too_few_seeds_give_points_and_no_interval(figures, n_seeds, cell):
    for seed in range(n_seeds):
        write_run("sql", seed, 10 * (seed + 1))
    assert re.fullmatch(cell, report().rows["sql"][0])
    by_steps, _, final = figures[0].axes
    assert (len(by_steps.collections), len(by_steps.lines)) == ((1, 1) if n_seeds == 5 else (0, 5))
    assert final.lines[0].get_ydata().tolist() == [10, 20, 30, 40, 50][:n_seeds]
    assert pd.read_csv("report/results.csv")["low"].notna().item() == (n_seeds == 5)
    assert all(axes.get_xlabel() and axes.get_ylabel() for figure in figures for axes in figure.axes)


@pytest.mark.parametrize(
    ("variants", "expected"),
    [
        ([dict(lr=0.0007312345, tau=0.1), dict(lr=1.23456e-05, tau=0.1)], ["lr=0.000731", "lr=1.23e-05"]),
        ([dict(lr=0.00073121), dict(lr=0.00073139)], ["lr=0.0007312", "lr=0.0007314"]),
        ([dict(gamma=0.9998765), dict(gamma=0.9512345)], ["gamma=0.99988", "gamma=0.951"]),
        ([dict(lr="lin_0.0007312345"), dict()], ["lr=lin_0.000731", "lr=default"]),
        ([dict(size=123456.0), dict(size=1e6)], ["size=123456", "size=1000000"]),
        ([dict(kw="dict(arch=[8], fn=nn.ReLU)"), dict(kw=dict(fn="nn.ReLU", arch=[16]))], ["arch=[8]", "arch=[16]"]),
        ([dict(fn="torch.nn.ReLU"), dict(fn="torch.nn.Tanh")], ["fn=ReLU", "fn=Tanh"]),
        ([dict(fn="mine.Net"), dict(fn="yours.Net")], ["fn='mine.Net'", "fn='yours.Net'"]),
        ([dict(a=dict(n=1), b=dict(n=1)), dict(a=dict(n=2), b=dict(n=3))], ["a.n=1, b.n=1", "a.n=2, b.n=3"]),
        ([dict.fromkeys("abcde", 1), dict.fromkeys("abcde", 2)], ["a=1, b=1, c=1, +2 more", "a=2, b=2, c=2, +2 more"]),
    ],
)
def test_automatic_labels(variants, expected):
    assert describe(differences([flattened(variant) for variant in variants])) == expected


def test_labels_name_as_many_settings_as_it_takes_to_tell_a_grid_apart():
    assert len(set(describe([dict(zip("abcde", bits, strict=True)) for bits in np.ndindex(*[2] * 5)]))) == 32


def test_another_spelling_is_no_other_setting():
    write_run("sql", 0, 10, lr="1e-3", tau=0.1 + 0.2, size=1e6, kw="dict(a=(1, 2), b=nn.ReLU)")
    write_run("sql", 1, 10, lr=0.001, tau=0.3, size=1_000_000, kw="{'b': nn.ReLU, 'a': [1, 2]}")
    assert [(series.label, len(series.counted)) for series in tasks()[0].series] == [("sql", 2)]


def test_rounding_joins_no_settings_across_tasks():
    for env, rate in (("A-v0", 0.00073121), ("B-v0", 0.00073139)):
        write_run("sql", 0, 10, env, lr=rate)
        write_run("sql", 0, 10, env, lr=0.5)
    assert [task.series[0].label for task in tasks()] == ["sql (lr=0.0007312)", "sql (lr=0.0007314)"]


def test_settings_that_the_labels_leave_out_get_a_table(figures):
    for value in (0.123456, 2):
        write_run("sql", 0, 10, **dict.fromkeys("abcd", value))
    assert report().rows["d"] == ["0.123", "2"]
    assert "d=0.123456" in pd.read_csv("report/runs.csv")["differences"][0]


def test_labels_change_names_and_no_number(figures):
    for tau in (0.1, 0.2):
        write_run("sql", 0, 100 * tau, tau=tau)
    write_run("sql", 0, 10, "Two-v0")
    write_run("sac", 0, 5)
    before = report("--algos", "sql", "sac").all_rows
    labels = "--label", "sql", "Soft Q", "--label", "sql (tau=0.2)", "Ours", "--label", "Task-v0", "Walk"
    after = report("--algos", "sql", "sac", *labels, "--title", "A <study>").all_rows
    assert [row[0] for row in after[1:4]] == ["Soft Q (tau=0.1)", "Ours", "sac"]
    assert [row[1:] for row in after if row[:1] not in ([], ["tau"])] == [row[1:] for row in before if row]
    assert ["tau", "0.1", "0.2"] in after
    assert [text.get_text() for text in figures[-3].legends[0].get_texts()] == ["Soft Q (tau=0.1)", "Ours", "sac"]
    assert figures[-3].get_suptitle() == "Walk"
    assert "<h1>A &lt;study&gt;</h1>" in Path("report/index.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("labels", "message"),
    [(["sqll", "x"], "Did you mean 'sql'"), (["sql", "sac"], "'sac' would stand for 2"), (["sql", " "], "is empty")],
)
def test_a_wrong_label_is_refused_before_anything_is_written(labels, message):
    write_run("sql", 0, 10)
    write_run("sac", 0, 10)
    with pytest.raises(SystemExit, match=message):
        report("--label", *labels)
    assert not Path("report").exists()


def test_looks_differ_within_each_figure():
    first, second = [f"a{number}" for number in range(20)], ["a0", *(f"b{number}" for number in range(6))]
    looks = choose_looks([first, second])
    assert len({looks[label] for label in first}) == 20
    assert {looks[label].color for label in second} == set(COLORS)


def test_text_stays_text_in_the_csv_files_and_numbers_stay_numbers(figures):
    risky = ["=1+1", "+1", "-1", "@SUM(A1)", "1e-3", "3/4", "TRUE", "Mar-1", "＝1"]
    names = {f"a{number}": text for number, text in enumerate([*risky, " \t=1", 'x;=1,"y"', "march on", "é"])}
    for algo in names:
        write_run(algo, 0, -1 / 3)
    report(*(word for algo, text in names.items() for word in ("--label", algo, f" {text}")))
    expected = [*(f"'{text}" for text in risky), "'=1", 'x;\'=1,"y"', "march on", "é"]
    for name in ("results", "curves", "runs", "interquartile-mean"):
        with open(f"report/{name}.csv", encoding="utf-8-sig", newline="") as file:
            assert list(dict.fromkeys(row["algorithm"] for row in csv.DictReader(file))) == expected
    np.testing.assert_allclose(pd.read_csv("report/results.csv")["mean"], -1 / 3)
    last = pd.read_csv("report/curves.csv").iloc[-1]
    assert (last["step"], last["seconds"], last["mean"]) == pytest.approx((1000, 500, -1 / 3))


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.parametrize(("name", "is_edited_report"), [("results.md", False), ("runs.csv", True), ("index.html", True)])
def test_a_report_refreshes_its_own_files_and_no_others(figures, name, is_edited_report):
    write_run("sql", 0, 90)
    Path("report").mkdir()
    if is_edited_report:
        report()
        write_run("sac", 0, 90)
        assert "sac" in report().rows
    Path("report", name).write_bytes(b"My remarks" + contents("report").get(name, b""))
    write_run("ppo", 0, 90)
    before = contents("report")
    with pytest.raises(SystemExit, match=f"{name} exists.*--overwrite"):
        report()
    assert contents("report") == before
    assert "ppo" in report("--overwrite").rows and b"My remarks" not in contents("report")[name]


def test_a_report_without_its_checksums_is_known_by_its_content(figures):
    write_run("sql", 0, 90)
    report()
    page = Path("report/index.html")
    page.write_bytes(page.read_bytes().partition(b"<!-- sb3-maxent")[0])
    report()
    write_run("sac", 0, 90)
    assert "sac" in report().rows


def test_a_report_tells_neither_paths_nor_names_nor_addresses(figures, monkeypatch):
    monkeypatch.setattr("platform.node", lambda: "lab7.example.org")
    monkeypatch.setattr("getpass.getuser", lambda: "annlee")
    for dataset in (
        "/scratch/annlee/a/data.npz",
        Path("/scratch/annlee/b/data.npz"),
        r"C:\Users\Bo Tan\best.npz",
        "near/by.npz",
    ):
        write_run("cql", 0, 90, dataset=dataset)
    for server in ("postgresql://bo:hunter2@db.example.org/x", "10.1.2.3", "/home/botan"):
        write_run("sql", 0, 90, callback=[{"my.Callback": {"server": server}}])
    failure = "OSError: annlee cannot open '/home/botan/robot.xml' on lab7."
    Record("Task-v0", 0, {"n_timesteps": 2000}, failure=failure).write(write_run("sac", 0, 90))
    rows = report("-f", str(Path("logs").rename("annlee").absolute())).rows

    assert {f"cql (dataset={name})" for name in ("…/data.npz", "…/data.npz#2", "…/best.npz", "near/by.npz")} <= rows.keys()
    assert sum(name.startswith("sql (") for name in rows) == 3
    assert "OSError: … cannot open '…/robot.xml' on …." in rows["sac/Task-v0_1"][-1]
    drawn = [text.get_text() for figure in figures for text in figure.findobj(Text)]
    shared = " ".join([*drawn, *(content.decode() for content in contents("report").values())])
    assert not re.search(r"annlee|scratch|Tan|botan|hunter2|example|lab7|10\.1\.2", shared)
