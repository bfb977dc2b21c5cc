"""
Importing this package adds the algorithms and environments to the RL Zoo. The start-up hook does so for you.

Registering on import, not through a call from the hook, lets this package and ``rl_zoo3`` be imported in either order.
"""

from sb3_maxent.zoo.algos import ZOO_ALGOS
from sb3_maxent.zoo.manager import register as _register

__all__ = ["ZOO_ALGOS"]

_register()
