"""A model that a user's subclass saved is opened with that class, or the class is named."""

import sys
from importlib import import_module

import pytest

from sb3_maxent import SAC
from sb3_maxent.saving.finding import open_model

SMALL = dict(buffer_size=50, policy_kwargs=dict(net_arch=[8]))
MODULE = """
import sb3_maxent


class Gentle(sb3_maxent.SAC):
    pass


class SAC(sb3_maxent.SAC):
    pass


class Demanding(sb3_maxent.SAC):
    def __init__(self, *args, limit, **kwargs):
        super().__init__(*args, **kwargs)
"""


@pytest.fixture
def users(tmp_path, monkeypatch):
    (tmp_path / "users_classes.py").write_text(MODULE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield import_module("users_classes")
    sys.modules.pop("users_classes", None)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", ["Gentle", "SAC"])
def test_a_subclass_that_can_be_imported_is_used(users, name):
    model = getattr(users, name)("MlpPolicy", "Pendulum-v1", **SMALL)
    model.save("model")
    model.save_checkpoint("checkpoints")
    assert type(open_model("model")) is type(open_model("checkpoints")) is type(model)


def test_a_subclass_that_is_not_used_is_named(users):
    class Local(SAC):
        pass

    Local("MlpPolicy", "Pendulum-v1", **SMALL).save("model")
    for load in (open_model, SAC.load):  # the Zoo's enjoy and -i call the latter
        with pytest.warns(UserWarning, match="saved by .*Local and opens as SAC"):
            assert type(load("model")) is SAC
    users.Demanding("MlpPolicy", "Pendulum-v1", limit=1, **SMALL).save("model")
    with pytest.warns(UserWarning, match="limit"), pytest.warns(UserWarning, match="users_classes:Demanding"):
        assert type(open_model("model")) is SAC


def test_a_model_is_not_opened_without_its_own_way_to_act(users):
    class Limited(SAC):
        def predict(self, *args, **kwargs):
            actions, state = super().predict(*args, **kwargs)
            return actions.clip(-0.1, 0.1), state

    Limited("MlpPolicy", "Pendulum-v1", **SMALL).save("model")
    with pytest.raises(ValueError, match=r"predict of .*Limited"):
        open_model("model")
