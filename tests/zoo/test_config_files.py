"""A hyperparameter file is read as it was meant, or the user is told why not."""

import multiprocessing
import sys
import time

import psutil
import pytest
import yaml

from sb3_maxent import SAC, HierarchicalSAC
from sb3_maxent.zoo import ZOO_ALGOS
from sb3_maxent.zoo.algos import hyperparams_file
from sb3_maxent.zoo.cleaning import clean_hyperparams, evaluate
from sb3_maxent.zoo.entries import read_entry
from sb3_maxent.zoo.yaml_files import read_yaml

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

HEAD = "default:\n  policy: MlpPolicy\n  n_timesteps: 10\n"
PATH = "Tom’s runs/2024–2025\u00a0“b”.zip"


@pytest.fixture
def read(tmp_path):
    def read(lines, algorithm=SAC, encoding="utf-8", head=HEAD):
        (path := tmp_path / "config.yml").write_bytes(f"{head}{lines}\n".encode(encoding))
        return clean_hyperparams(algorithm, read_entry("sql", "Pendulum-v1", str(path)).values)

    return read


@pytest.mark.parametrize("name", ZOO_ALGOS)
def test_our_own_files_are_read_as_plain_yaml(name):
    path = hyperparams_file(name)
    assert read_yaml(path).contents == yaml.safe_load(path.read_bytes())
    assert read_entry(name, "Unlisted-v0").name == "default"


@pytest.mark.parametrize("quotes", ["{}", '"{}"', "'{}'", "“{}”", "‘{}’", '"{}”', "“{}”  # Ann’s"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_text_is_left_alone(read, quotes, encoding):
    assert read(f"  lower_level: {quotes.format(PATH)}", HierarchicalSAC, encoding)["lower_level"] == PATH


def test_quoted_text_keeps_its_tabs_and_invisible_characters(read):
    text = "a\tb\u200b −1"
    assert read(f"\u200b  env_kwargs:\t{{“name”: '{text}', g:\u00a0−1\u200b}}")["env_kwargs"] == {"name": text, "g": -1}


def test_a_list_from_a_word_processor(read):
    lines = "  env_wrapper:\n\t–\ta.B:\n\t\t\tkey: ‘x’\n\t–\u00a0c.D"
    assert read(lines)["env_wrapper"] == [{"a.B": {"key": "x"}}, "c.D"]


def test_python_text_is_mended_around_its_strings(read):
    typed = "dict(log_std_init=−3,\u00a0features_extractor_kwargs=dict(a='Tom’s–1', b=‘Ann’s–2’))"
    group = evaluate("policy_kwargs", read(f'  policy_kwargs: "{typed}"')["policy_kwargs"])
    assert group == dict(log_std_init=-3, features_extractor_kwargs=dict(a="Tom’s–1", b="Ann’s–2"))


@pytest.mark.parametrize("text", ["笔逛椽集" * 6, "─" * 70, "😀★" * 9, "60 ℃, 40 µm", "Zoë"])
def test_utf_8_is_never_taken_for_a_code_page(read, text):
    assert read(f"  env_kwargs: {{name: '{text}'}}")["env_kwargs"] == {"name": text}


def test_text_that_depends_on_a_code_page_is_refused(read):
    assert read("  tau: 0.5  # Réglé", encoding="cp1252")["tau"] == 0.5
    for path in (PATH, "Zoë.zip", "Zoë2.zip", "“a.zip”", "“ab.zip”"):
        with pytest.raises(ValueError, match=r"line \d: .*Save the file as UTF-8"):
            read(f"  lower_level: {path}", HierarchicalSAC, "cp1252")


@pytest.mark.parametrize(("comment", "encoding"), [("leçon", "mac-roman"), ("Скорость", "cp1251"), ("学习率", "gbk")])
def test_a_comment_in_another_code_page(read, comment, encoding):
    assert read(f"  tau: 0.5  # {comment}", encoding=encoding)["tau"] == 0.5


@pytest.mark.parametrize(
    ("line", "key", "value"),
    [
        ("batch_size: 064", "batch_size", 64),
        ("batch_size: 0_100", "batch_size", 100),
        ("reward_scale: 10.000", "reward_scale", 10.0),
        ("normalize: {clip_obs: 10.000}", "normalize", {"clip_obs": 10.0}),
        ("env_kwargs: {a: no, b: On, c: 'no', d: y}", "env_kwargs", {"a": False, "b": True, "c": "no", "d": "y"}),
        ("env_kwargs: {a: .5e1, b: !!float 1e2, c: −3e-4, d: 089}", "env_kwargs", {"a": 5, "b": 100.0, "c": -3e-4, "d": 89}),
        ("normalize: {}", "normalize", True),
        ("policy_kwargs: {net_arch: [64,128]}", "policy_kwargs", {"net_arch": [64, 128]}),
        ("env_kwargs: {n: 010, start: 9:30, lap: 1:30.5}", "env_kwargs", {"n": 10, "start": "9:30", "lap": "1:30.5"}),
        (
            r"env_kwargs: {a: 'C:\new', b: " + r'"C:\\new", c: "SF\nFG"}',
            "env_kwargs",
            dict(a=r"C:\new", b=r"C:\new", c="SF\nFG"),
        ),
    ],
)
def test_values_mean_what_they_look_like(read, line, key, value):
    assert repr(read(f"  {line}")[key]) == repr(value)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("tau: 0.5", "'tau' belongs to no entry"),
        ("Policy_Kwargs:\n  net_arch: [8]", "'Policy_Kwargs' belongs to no entry"),
        ("Other-v0:\n  tau: 0.1\n  Pendulum-v1:\n    tau: 0.5", "Pendulum-v1 is inside the entry 'Other-v0'"),
        ("  <<: {gamma: 0.5}\n  tau: 0.1\n  tau: 0.2", "line 6: 'tau' is given twice"),
        ("Default:\n  tau: 0.5", "'default' is given twice"),
        ("  buffer_size: 50.000", "buffer_size is 50.000, which may mean 50 or 50000"),
        ("  buffer_size: '50.000'", "may mean 50 or 50000"),
        ("  policy_kwargs: {net_arch: [1.000]}", "may mean 1 or 1000"),
        ("  policy_kwargs: {net_arch: [2,048]}", "line 4: .* comma before 048"),
        ("  batch_size: 1:04", "batch_size is '1:04'"),
        ("  learning_rate: yes", "learning_rate is true"),
        ("  n_envs: 0", "n_envs must be a whole number"),
        ("  noise_std: 0.1", "lack 'noise_type'"),
        ('  policy_kwargs: "dict(net_arch=[8]),"', "Write a dictionary"),
        (r'  env_kwargs: {xml_file: "C:\new\ant.xml"}', "line 4: .* single quotes"),
        (r'  lower_level: "runs\best.zip"', "lower_level .* single quotes"),
        ("  use_sde: !!bool maybe", "not a YAML file that can be read"),
    ],
)
def test_what_would_be_misread_is_refused(read, lines, message):
    with pytest.raises(ValueError, match=message):
        read(lines, HierarchicalSAC)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("tua: 0.5", "'tua' has no hyperparameters"),
        ("Pendulum-v1:", "'Pendulum-v1' has no hyperparameters"),
        ("Pendulum-v0:\n  tau: 0.5", "but one for 'Pendulum-v0'"),
        ("Pendulm-v1:\n  tau: 0.5", "but one for 'Pendulm-v1'"),
        ("  env_kwargs: {max_episode_steps: 1.000}", "max_episode_steps is 1.000, which may mean 1 or 1000"),
    ],
)
def test_what_may_be_a_slip_is_refused(read, lines, message):
    with pytest.raises(ValueError, match=message):
        read(lines)


def test_an_empty_entry_of_another_environment_does_no_harm(read):
    assert read("  tau: 0.5\nCartPole-v1:")["tau"] == 0.5


def test_anchors_may_be_defined_at_the_top(read):
    head = "tau: &tau 0.5\nsizes: [&small 8, &large 64]\npolicy_kwargs: &net {net_arch: [*small]}\n" + HEAD
    hyperparams = read("  tau: *tau\n  policy_kwargs: *net", head=head)
    assert (hyperparams["tau"], hyperparams["policy_kwargs"]) == (0.5, {"net_arch": [8]})


def test_a_python_file_without_hyperparams_is_named(tmp_path):
    (path := tmp_path / "config.py").write_text("hyperparameters = {}")
    with pytest.raises(ValueError, match="defines no `hyperparams`"):
        read_entry("sql", None, str(path))


def chain(first, link, length):
    """Anchors of which each is made of the one before."""
    return f"a0: &a0 {first}\n" + "".join(f"a{i + 1}: &a{i + 1} {link.replace('*', f'*a{i}')}\n" for i in range(length))


PAST_THE_LIMITS = {
    "size": ("#" * 1_000_001, "may have 1,000,000"),
    "brackets": ("a: " + "[" * 400_000, "more than 50 levels"),
    "dashes": ("a:\n" + "- " * 400_000, "more than 50 levels"),
    "chain of aliases": (chain("[]", "[*]", 5000), "more than 50 levels"),
    "lists of aliases": (chain("[1]", "[*, *, *, *, *, *, *, *, *]", 12), "aliases stand for more than 1,000,000"),
    "merges": (chain("{k: 1}", "{<<: [*, *, *, *, *, *, *, *, *]}", 12), "aliases stand for more than 1,000,000"),
    "long text": (chain("x" * 10_000, f"[{'*,' * 1000}]", 1), "aliases stand for more than 1,000,000"),
    "cycle": ("a: &a [*a]", r"\*a is inside the value"),
}


def refuse_under_caps(read, lines, message):
    import resource

    for limit, value in {resource.RLIMIT_AS: psutil.Process().memory_info().vms + 2**28, resource.RLIMIT_CPU: 5}.items():
        resource.setrlimit(limit, (value, value))
    start = time.process_time()
    with pytest.raises(ValueError, match=message):
        read(lines)
    assert time.process_time() - start < 1


@pytest.mark.skipif(sys.platform != "linux", reason="caps the memory of a forked process")
@pytest.mark.parametrize("case", PAST_THE_LIMITS)
def test_a_file_past_the_limits_is_refused_at_once(read, case):
    process = multiprocessing.get_context("fork").Process(target=refuse_under_caps, args=(read, *PAST_THE_LIMITS[case]))
    process.start()
    process.join()
    assert process.exitcode == 0


def test_a_large_file_is_within_the_limits(read):
    entries = "".join(f"Task{i}-v0: {{<<: *shared, tau: 0.5}}\n" for i in range(500))
    head = "shared: &shared\n" + "".join(f"  some_long_key_{i}: 0.0003\n" for i in range(40)) + entries + HEAD
    assert "env_kwargs" in read("  env_kwargs: {map: " + "[" * 40 + "]" * 40 + "}", head=head)
