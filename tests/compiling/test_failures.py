"""Whatever keeps code from being compiled is named, and costs no more than the speed."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch as th

import sb3_maxent
from sb3_maxent.compiling import acting, switch
from sb3_maxent.errors import CompilationError
from tests.compiling.twins import needs_compiler, started
from tests.saving.runs import run_python, weights


def changed_signature(*_tensors, **_options):
    raise TypeError("unexpected keyword argument")


def break_compiler(monkeypatch, _folder):
    def fail(*_):
        output = b"In file included from a.cpp:\na.h:9: fatal error: Python.h: No such file\ncompilation terminated."
        raise RuntimeError("C++ compile error") from subprocess.CalledProcessError(1, "g++", output)

    monkeypatch.setattr("sb3_maxent.compiling.inductor.is_intact", lambda _: False)
    monkeypatch.setattr("sb3_maxent.compiling.inductor.ensure", fail)


def block_cache(monkeypatch, folder):
    (folder / "sb3_maxent").touch()
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(folder))


def be_windows(monkeypatch, _folder):
    monkeypatch.setattr("sb3_maxent.compiling.inductor.sys", type("sys", (), dict(platform="win32")))


def without(name):
    return lambda monkeypatch, _folder: monkeypatch.delattr(name)


# How to break it, and what the message must say.
FAULTS = {
    "changed class": (
        lambda monkeypatch, _: monkeypatch.setattr(th._C._dynamo.guards, "TensorGuards", changed_signature),
        "unexpected keyword.*internals of PyTorch",
    ),
    "no compiler lookup": (without("torch._inductor.cpp_builder.get_cpp_compiler"), "get_cpp_compiler.*internals of PyTorch"),
    "no tracer": (without("torch.fx.experimental.proxy_tensor.make_fx"), "make_fx.*internals of PyTorch"),
    "no loader": (without("torch._C._aoti.AOTIModelContainerRunnerCpu"), "AOTIModel.*internals of PyTorch"),
    "no header": (break_compiler, "the C.. compiler failed .*Python.h: No such file"),
    "blocked cache": (block_cache, "TORCHINDUCTOR_CACHE_DIR names cannot be used"),
    "Windows": (be_windows, "does not compile on Windows"),
}


@needs_compiler
@pytest.mark.skipif(sys.platform == "win32", reason="nothing is tried")
@pytest.mark.parametrize("name", FAULTS)
def test_auto_trains_on_and_true_raises_with_the_true_cause(name, monkeypatch, tmp_path):
    fault, cause = FAULTS[name]
    expected = weights(started(False, n_updates=4))
    monkeypatch.setattr(switch, "UNCOMPILED_UPDATES", 2)
    monkeypatch.setattr(acting, "UPDATES_BEFORE_COMPILING", 2)
    fault(monkeypatch, tmp_path)
    with pytest.warns(UserWarning, match=f"goes on uncompiled.*{cause}") as caught:
        assert weights(started("auto", n_updates=4)) == expected
    assert len(caught) <= 2
    with pytest.raises(CompilationError, match=cause) as raised:
        started(True)
    assert "install g++" not in str(raised.value)


# Each private name that the package takes from PyTorch's modules. PyTorch's own users have bound them by then.
WITHOUT_PRIVATE_NAMES = """
import re, sys
from pathlib import Path
import torch, torch._dynamo, stable_baselines3

source = "".join(path.read_text() for path in Path(sys.argv[1]).rglob("*.py"))
private = set(re.findall(r"from (torch[\\w.]*(?:\\._|experimental)[\\w.]*) import", source))
assert len(private) > 5

def importer(name, scope=None, local=None, names=(), level=0, usual=__import__):
    is_private = name in private or (name.startswith("torch") and any(each[0] == "_" for each in names or ()))
    if is_private and scope["__name__"].startswith("sb3_maxent"):
        raise ImportError(name)
    return usual(name, scope, local, names, level)

__builtins__.__import__ = importer
torch.ops.aten._fused_adam_ = torch.ops.aten._fused_adamw_ = None
hooks = vars(torch.nn.modules.module).pop("_global_forward_hooks")
from sb3_maxent import SAC, SQL
torch.nn.modules.module._global_forward_hooks = hooks
for algorithm in (SAC, SQL):
    model = algorithm("MlpPolicy", "Pendulum-v1", buffer_size=9, learning_starts=2, batch_size=2, train_freq=1)
    print(model.learn(4)._n_updates)
"""


@pytest.mark.slow
def test_import_and_uncompiled_training_need_no_private_name_of_pytorchs():
    assert run_python("-c", WITHOUT_PRIVATE_NAMES, Path(sb3_maxent.__file__).parent).split() == ["2", "2"]
