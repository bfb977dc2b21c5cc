"""Where compiled code is kept, and that nothing is loaded which is damaged, outdated or open to other users."""

import os
import stat
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch as th
from torch._inductor.runtime.cache_dir_utils import cache_dir

from sb3_maxent.compiling import cache, inductor
from sb3_maxent.errors import CompilationError
from tests.compiling.twins import needs_compiler
from tests.saving.runs import CHILD_ENVIRONMENT, run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's folders and permissions")
as_root = pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="only root can give a file away")
STRANGER = 54321


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A user who has named no cache, and has an empty temporary folder."""
    (tmp_path / "temp").mkdir(0o700)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temp"))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.delenv(cache.VARIABLE)
    yield tmp_path / "home"
    cache._temporary_folder.cache_clear()


@pytest.fixture
def named(tmp_path, monkeypatch):
    folder = tmp_path / "above" / "named"
    monkeypatch.setenv(cache.VARIABLE, str(folder))
    assert cache.cache_folder() == folder / "sb3_maxent"
    return folder


def ensure(entry):
    """Whether the entry had to be built."""
    built = []

    def build(scratch):
        built.extend(scratch / name for name in ("update.so", "update.json"))
        for file in built:
            file.write_text(file.name)
        return built

    cache.ensure(entry, build)
    assert (entry / "update.so").read_text() == "update.so" and cache.is_intact(entry)
    return bool(built)


def test_the_cache_is_the_users_own_also_once_pytorch_has_set_the_variable(home):
    assert cache.cache_folder() == home / ".cache" / "sb3_maxent"
    assert cache_dir() == os.environ[cache.VARIABLE]
    assert cache.cache_folder() == home / ".cache" / "sb3_maxent"


def test_a_loose_umask_opens_nothing_to_others(home):
    former = os.umask(0)
    try:
        ensure(cache.cache_folder() / "key")
    finally:
        os.umask(former)
    assert [path for path in (home, *home.rglob("*")) if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


@pytest.mark.parametrize("fault", [lambda home: home.touch(), lambda home: (home.mkdir(), home.chmod(0o777))])
def test_without_a_usable_home_a_process_has_a_private_cache_of_its_own(home, fault):
    fault(home)
    with pytest.warns(UserWarning, match=f"not kept for later runs.*{home}"):
        folder = cache.cache_folder()
    assert folder.parent == Path(tempfile.gettempdir()) and stat.S_IMODE(folder.stat().st_mode) == 0o700


@pytest.mark.parametrize(("place", "mode"), [("..", 0o757), (".", 0o777), ("sb3_maxent", 0o1777)])
def test_a_named_cache_that_others_can_change_is_refused(named, place, mode):
    (named / place).chmod(mode)
    with pytest.raises(CompilationError, match=f"{cache.VARIABLE}.*other users can write to {(named / place).resolve()};"):
        cache.cache_folder()


def test_a_sticky_parent_is_safe(named):
    named.chmod(0o1777)
    assert cache.cache_folder() == named / "sb3_maxent"


def test_a_link_is_judged_by_where_it_leads(named, tmp_path, monkeypatch):
    (tmp_path / "link").symlink_to(named)
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path / "link"))
    assert cache.cache_folder() == named / "sb3_maxent"
    named.parent.chmod(0o777)
    with pytest.raises(CompilationError, match="other users can write"):
        cache.cache_folder()


@as_root
def test_another_users_folder_is_refused(named):
    os.chown(named, STRANGER, -1)
    with pytest.raises(CompilationError, match="belongs to another user"):
        cache.cache_folder()


@pytest.mark.parametrize(("number", "members", "is_safe"), [(1000, [], True), (1000, ["guest"], False), (0, [], False)])
def test_a_group_may_write_only_if_it_is_the_users_own(named, monkeypatch, number, members, is_safe):
    monkeypatch.setattr("pwd.getpwuid", lambda _: SimpleNamespace(pw_name="me"))
    monkeypatch.setattr("grp.getgrgid", lambda _: SimpleNamespace(gr_name="me", gr_gid=number, gr_mem=members))
    entry = named / "sb3_maxent" / "key"
    ensure(entry)
    entry.chmod(0o770)
    assert cache.is_intact(entry) == is_safe


DAMAGES = {
    "cut library": lambda entry: (entry / "update.so").write_text("up"),
    "empty operator list": lambda entry: (entry / "update.json").write_text(""),
    "no operator list": lambda entry: (entry / "update.json").unlink(),
    "no checksum": lambda entry: (entry / "checksum").unlink(),
    "further file": lambda entry: (entry / "update_metadata.json").touch(0o600),
    "open library": lambda entry: (entry / "update.so").chmod(0o666),
    "open folder": lambda entry: entry.chmod(0o777),
    "another key's files": lambda entry: (entry.rename(entry.with_name("old")), entry.with_name("other").rename(entry)),
    "killed build": lambda entry: entry.rename(entry.with_suffix(".partial")),
}


@pytest.mark.parametrize("name", DAMAGES)
def test_a_damaged_entry_is_built_again(named, name):
    entry = cache.cache_folder() / "key"
    assert ensure(entry) and ensure(entry.with_name("other")) and not ensure(entry)
    DAMAGES[name](entry)
    assert ensure(entry)


@needs_compiler
def test_the_key_follows_all_that_changes_the_machine_code(monkeypatch, tmp_path):
    keys = [inductor._key("graph")]
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path))
    assert inductor._key("graph") == keys[0]
    for name in ("CPLUS_INCLUDE_PATH", "TORCHINDUCTOR_DEBUG_COMPILE"):
        monkeypatch.setenv(name, "1")
        keys.append(inductor._key("graph"))
    monkeypatch.setattr(th.version, "git_version", "another build")
    keys.append(inductor._key("graph"))
    with th._inductor.config.patch({"cpp.enable_unsafe_math_opt_flag": True}):
        keys.append(inductor._key("graph"))
    with th._inductor.config.patch({"cpp.cxx": (str(tmp_path / "g++"),)}):
        for flags in ("", "-ffast-math"):
            (tmp_path / "g++").write_text(f'#!/bin/sh\nexec g++ {flags} "$@"\n')
            (tmp_path / "g++").chmod(0o700)
            keys.append(inductor._key("graph"))
    assert len(set(keys)) == len(keys)


UNUSUAL_PLACES = """
import os, torch
from tests.saving.runs import tiny_model
os.umask(0)
model = tiny_model(compile=True, policy_delay=99, policy_kwargs=dict(net_arch=[2], n_critics=1)).learn(18)
print(model.is_compiled, torch.__file__, os.environ["TORCHINDUCTOR_CACHE_DIR"], sep="\\n")
"""


@needs_compiler
@pytest.mark.slow
def test_any_path_works_and_nothing_is_built_in_the_temporary_folder(tmp_path, monkeypatch):
    site, home, temp = (tmp_path / f"Zoë's {name} 模型" for name in ("packages", "home", "temp"))
    site.mkdir()
    temp.mkdir()
    (site / "torch").symlink_to(Path(th.__file__).parent)
    monkeypatch.delitem(CHILD_ENVIRONMENT, cache.VARIABLE)
    path = f"{site}{os.pathsep}{CHILD_ENVIRONMENT['PYTHONPATH']}"
    for name, value in dict(PYTHONPATH=path, XDG_CACHE_HOME=home, TMPDIR=temp).items():
        monkeypatch.setitem(CHILD_ENVIRONMENT, name, str(value))
    is_compiled, torch_file, pytorchs_cache = run_python("-c", UNUSUAL_PLACES).splitlines()
    assert is_compiled == "True" and Path(torch_file).parents[1] == site and Path(pytorchs_cache).parent == temp
    assert list(home.glob("sb3_maxent/*/update.so")) and not any(path.is_file() for path in temp.rglob("*"))
