"""The manual's Python examples run, and its links lead somewhere."""

import re
import shlex
import subprocess
import sys
from functools import partialmethod
from pathlib import Path

import pytest

from sb3_maxent import CEM, KLPenaltyPPO
from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.algorithms.composition import fitting
from sb3_maxent.zoo import ZOO_ALGOS
from tests.compiling.twins import needs_compiler

ROOT = Path(__file__).parents[1]
PAGES = {str(path.relative_to(ROOT)): path for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])}
CODE = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def examples(page):
    return [code for language, code in CODE.findall(page.read_text(encoding="utf-8")) if language == "python"]


def prose(page):
    return CODE.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def one_iteration(model, learn, _total_timesteps, *args, **kwargs):
    return learn(model, 1, *args, **kwargs)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[needs_compiler] if "compile=True" in "".join(examples(page)) else [])
        for name, page in PAGES.items()
        if examples(page)
    ],
)
def test_examples_run(name, tmp_path, monkeypatch):
    learn, learn_offline, fit = MaxEntAlgorithm.learn, MaxEntAlgorithm.learn_offline, fitting._fit

    def learn_briefly(model, total_timesteps=8, *args, **kwargs):
        model.learning_starts = min(model.learning_starts, 4)
        return learn(model, min(total_timesteps, 8), *args, **kwargs)

    monkeypatch.chdir(tmp_path)
    for baseline in (CEM, KLPenaltyPPO):
        monkeypatch.setattr(baseline, "learn", partialmethod(one_iteration, baseline.learn))
    monkeypatch.setattr(fitting, "_fit", lambda *args: fit(*args[:-1], n_updates=2))
    monkeypatch.setattr(MaxEntAlgorithm, "learn", learn_briefly)
    monkeypatch.setattr(MaxEntAlgorithm, "learn_offline", lambda model, _n, **kwargs: learn_offline(model, 2, **kwargs))
    namespace = {"__name__": "example"}
    for code in examples(PAGES[name]):
        exec(compile(code, name, "exec"), namespace)


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    page = PAGES[name]
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_every_zoo_name_has_a_page():
    assert {page.stem for page in ROOT.glob("docs/algorithms/*.md")} == set(ZOO_ALGOS)


@pytest.mark.slow
def test_the_readmes_commands_work_in_their_order(tmp_path):
    blocks = [code for language, code in CODE.findall(PAGES["README.md"].read_text(encoding="utf-8")) if language == "sh"]
    lines = [shlex.split(line, comments=True) for block in blocks for line in block.splitlines()]
    commands = [words for words in lines if words[0] in ("python", "sb3-maxent")]
    assert {"-optimize", "sweep", "video"} <= {word for words in commands for word in words}
    for program, *arguments in commands:
        prefix = [sys.executable] if program == "python" else [sys.executable, "-m", "sb3_maxent"]
        shortened = ["-n", "40", "--eval-episodes", "1"] if {"rl_zoo3.train", "sweep"} & set(arguments) else []
        result = subprocess.run([*prefix, *arguments, *shortened], cwd=tmp_path, capture_output=True, text=True, timeout=600)
        assert result.returncode == 0, f"{arguments}: {result.stderr}"
