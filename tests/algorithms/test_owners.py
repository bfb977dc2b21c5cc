"""The owners hold the state and work without the model, which forwards to them."""

import copy
import gc
import pickle
import types

import numpy as np
import pytest

from sb3_maxent import DIAYN, SAC, SQL, HierarchicalSAC
from sb3_maxent.acting.controller import Controller
from sb3_maxent.learning.batch import Scalars
from tests.saving.runs import AtStep, logs, lower_level, short_gripper, short_pendulum, tiny_model, weights

MODELS = {
    "sac": tiny_model,
    "sql with smoothing": lambda **kwargs: tiny_model(algorithm=SQL, action_smoothing=0.5, reward_scale="auto", **kwargs),
    "masks and memory": lambda **kwargs: tiny_model(short_gripper(), policy="MultiInputLstmPolicy", **kwargs),
    "dataset": lambda **kwargs: tiny_model(dataset=logs(), **kwargs),
    "skills": lambda **kwargs: tiny_model(algorithm=DIAYN, **kwargs),
    "holds": lambda **kwargs: tiny_model(algorithm=HierarchicalSAC, lower_level=lower_level(), latent_hold=2, **kwargs),
}


def reaches(start, target):
    seen, waiting = set(), [start]
    while waiting:
        if (each := waiting.pop()) is target:
            return True
        if id(each) not in seen and not isinstance(each, type | types.ModuleType | types.FunctionType):
            seen.add(id(each))
            waiting += gc.get_referents(each)
    return False


@pytest.mark.parametrize("name", MODELS)
def test_no_owner_holds_the_model_or_another_owner(name):
    model = MODELS[name]().learn(24)
    owners = model.owners[:4]
    assert all(reaches(model, owner) for owner in owners)
    assert not any(reaches(owner, other) for owner in owners for other in (model, *owners) if other is not owner)


@pytest.mark.parametrize("name", MODELS)
def test_steps_that_the_owners_take_by_themselves_are_those_of_learn(name):
    """Each step crosses a pickle, as it would between processes."""
    expected = MODELS[name](learning_starts=0).learn(20)
    model = MODELS[name](learning_starts=0).learn(1)
    controller, collector, replay, trainer, *_ = model.owners
    for timestep in range(1, 20):
        model.policy.set_training_mode(False)
        for _ in range(2 if name == "holds" else 1):
            stored = controller.explore(collector.obs, collector.masks, trainer.n_updates, n_planned=0)
            step = collector.finish(stored, *collector.env.step(controller.command(collector.obs, stored)), timestep)
            replay.add(pickle.loads(pickle.dumps(controller.advance(step))), replay.buffer)
            model.policy.observe(collector.obs)
        scalars = Scalars(replay.reward_factor, model.tau, model.target_entropy)
        plan = trainer.start(model.assemble_learner(), model._make_sources(), verbose=False)
        trainer.train(plan, scalars, 1, model.batch_size, timestep)
        trainer.finish()
        if trainer.n_updates == expected.owners.trainer.n_updates:
            break
    assert weights(model) == weights(expected)


def test_a_controllers_column_reaches_the_batch_beside_its_own_transition():
    class Marking(Controller):
        def advance(self, step):
            return super().advance(step._replace(columns={"speed": step.obs[:, 2], "torque": step.action[:, 0]}))

    class Marked(SAC):
        def _make_controller(self):
            return Marking(self.policy, self._settings(), self.seed)

        def _contents(self):
            return super()._contents()._replace(columns=("speed", "torque"))

    model = tiny_model(algorithm=Marked, n_steps=2).learn(24)
    batch = model._make_sources()["critic"].draw(32)
    assert batch.context["speed"].equal(batch.observations[:, 2]) and batch.context["torque"].equal(batch.actions[:, 0, 0])
    assert batch.actions.shape == (32, 1, 1)


@pytest.mark.parametrize("assign", [setattr, lambda model, name, value: vars(model).update({name: value})])
def test_an_assignment_reaches_the_owners_and_is_checked(assign):
    model = tiny_model().learn(20, AtStep(10, lambda model: assign(model, "action_smoothing", 0.5)))
    assert model.owners.controller.noise.shape == (1, 1)
    with pytest.raises(ValueError, match="gamma must be a number in"):
        model.learn(20, AtStep(3, lambda model: assign(model, "gamma", 1.5)))
    assert model.num_timesteps == 3


def test_sb3s_attributes_are_the_owners():
    model = tiny_model().learn(20)
    _, collector, replay, trainer, *_ = model.owners
    assert model.replay_buffer is replay.buffer and model._last_obs is collector.obs and model._n_updates == 4
    model._n_updates, model._last_obs = 7, None
    assert (trainer.n_updates, collector.obs) == (7, None)


def test_a_copy_can_lose_its_env_and_buffer_while_the_original_goes_on():
    model = tiny_model().learn(10)
    twin = copy.copy(model)
    twin.env = twin.replay_buffer = None
    assert weights(model.learn(10, reset_num_timesteps=False)) == weights(tiny_model().learn(20))


def test_a_second_set_up_makes_new_networks_and_keeps_the_transitions():
    model = tiny_model(seed=None).learn(20)
    policy, stored = model.policy, model.replay_buffer.observations[:20].copy()
    model._setup_model()
    assert model.owners.controller.policy is model.policy is not policy
    np.testing.assert_array_equal(model.learn(4, reset_num_timesteps=False).replay_buffer.observations[:20], stored)
    assert model._n_updates == 8


def test_saving_leaves_no_second_copy_of_the_state(tmp_path):
    model = tiny_model().learn(20)
    model.save(tmp_path / "model", include=["replay_buffer"])
    loaded = SAC.load(tmp_path / "model", short_pendulum())
    assert loaded.replay_buffer.size() == 20 and loaded._n_updates == 4
    assert not {"replay_buffer", "_n_updates"} & (vars(model).keys() | vars(loaded).keys())


@pytest.mark.parametrize("name", MODELS)
def test_a_callback_may_set_the_model_up_again(name):
    model = MODELS[name]()
    owners, first = model.owners[:4], model.policy

    def renew(*_):
        if model.num_timesteps == 9:
            model._setup_model()
        return True

    model.learn(24, renew)
    assert model.policy is not first and model.owners[:4] == owners and owners[0].policy is model.policy


def test_a_class_attribute_is_the_first_value_of_an_owners():
    class Third(DIAYN):
        skill = 2

    model = Third("MlpPolicy", "Pendulum-v1", buffer_size=1, policy_kwargs=dict(net_arch=[4]))
    assert model.predict(np.zeros(3))[1][0] == 2
    model.skill = 3
    assert model.predict(np.zeros(3))[1][0] == 3
    with pytest.raises(TypeError, match="cannot redefine replay_buffer"):
        type("Own", (DIAYN,), {"replay_buffer": property(print)})
