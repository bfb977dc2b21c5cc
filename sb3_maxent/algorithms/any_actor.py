"""The base of algorithms that only change the rewards, and so can train every actor."""

import warnings

from sb3_maxent.algorithms import sac
from sb3_maxent.algorithms.sql import SQL
from sb3_maxent.learning.actor_losses import ActorLoss, ReparameterizedLoss
from sb3_maxent.learning.values import SoftValue, Value
from sb3_maxent.networks.actors import Actor, unwrapped


class AnyActor(SQL):
    """Updates as ``SAC`` does, or as ``SQL`` for the actors that only that can train. SAC's actor is the default."""

    has_recipe = False

    def _make_value(self) -> Value:
        if sac.can_train(unwrapped(self.actor)):
            return SoftValue(self.actor, self.critic_target, self.n_target_critics)
        return super()._make_value()

    def _make_actor_loss(self) -> ActorLoss:
        return ReparameterizedLoss(self.actor) if sac.can_train(unwrapped(self.actor)) else super()._make_actor_loss()

    def _default_actor(self) -> type[Actor]:
        return sac.usual_actor(self.action_space)

    def _check_actor(self) -> None:
        if not sac.can_train(unwrapped(self.actor)):
            super()._check_actor()
        elif unused := self._changed_sql_arguments():
            warnings.warn(
                f"With a {type(self.actor).__name__}, {type(self).__name__} updates as SAC does, so these arguments of SQL "
                f"have no effect: {', '.join(unused)}. Leave them out, or pass "
                "policy_kwargs=dict(actor_class=ImplicitActor).",
                stacklevel=2,
            )

    def _changed_sql_arguments(self) -> list[str]:
        defaults = (SQL.__init__.__kwdefaults__ or {}) | {"route_tolerance": 0}
        changed = [name for name, default in defaults.items() if getattr(self, name) != default]
        # "sampler" is what "auto" comes to here.
        return [name for name in changed if (name, getattr(self, name)) != ("value_estimator", "sampler")]
