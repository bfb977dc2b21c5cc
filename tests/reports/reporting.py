"""Run folders whose numbers are known, and a reader for the report's page."""

import json
from collections import OrderedDict
from html.parser import HTMLParser
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
import yaml
from matplotlib.figure import Figure

from sb3_maxent.cli import main
from sb3_maxent.reports.comparison import group_runs
from sb3_maxent.reports.runs import read_runs


@pytest.fixture(name="figures")
def collect_figures(monkeypatch):
    """Collect the figures instead of rendering them, which is the slow part."""
    drawn = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *args, **kwargs: figure in drawn or drawn.append(figure))
    return drawn


def write_run(algo, seed, final, env="Task-v0", length=1000, steps=None, evaluated=True, **hyperparams):
    """Write a run as the Zoo does. Its return rises in a line from 0 to ``final``, at two steps a second."""
    number = len(list(Path("logs", algo).glob("*"))) + 1
    folder, steps = Path("logs", algo, f"{env}_{number}"), steps or length
    (folder / env).mkdir(parents=True)
    (folder / env / "args.yml").write_text(yaml.dump(OrderedDict(env=env, seed=seed, n_timesteps=length)))
    (folder / env / "config.yml").write_text(yaml.dump(OrderedDict(n_timesteps=1e6, **hyperparams)))
    ends = np.arange(100, steps + 1, 100)
    returns = final * (ends - 100) / (length - 100)
    rows = [f"{value - 1},100,{end / 2}\n" for value, end in zip(returns, ends, strict=True)]
    (folder / "0.monitor.csv").write_text("".join(['#{"t_start": 0}\nr,l,t\n', *rows]))
    if evaluated:
        np.savez(folder / "evaluations.npz", timesteps=ends, results=returns[:, None] + [-5, 5])
    with ZipFile(folder / f"{env}.zip", "w") as archive:  # the Zoo writes it after a Ctrl-C too
        archive.writestr("data", json.dumps({"num_timesteps": steps, "_total_timesteps": length}))
    return folder


class Page(HTMLParser):
    """The tags of a page, and the rows of its tables by their first cell."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.all_rows, self._in_cell = [], [], False
        self.feed(html)
        self.rows = {row[0]: row[1:] for row in self.all_rows if row}

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        if tag == "tr":
            self.all_rows.append([])
        elif tag == "td":
            self.all_rows[-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag):
        self._in_cell &= tag != "td"

    def handle_data(self, data):
        if self._in_cell:
            self.all_rows[-1][-1] += data


def report(*arguments):
    main(["report", *arguments])
    return Page(Path("report/index.html").read_text(encoding="utf-8"))


def tasks():
    return group_runs(read_runs(Path("logs")))


def edit_monitor(folder, edit, name="0.monitor.csv", encoding="utf-8"):
    (folder / name).write_bytes(edit((folder / "0.monitor.csv").read_text()).encode(encoding))
