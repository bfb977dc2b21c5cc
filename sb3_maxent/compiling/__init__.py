"""
Run the Learner's update, and acting, as compiled code. See docs/performance.md.

``tracing`` turns the update into one graph, ``inductor`` builds a library from it, ``cache`` keeps that, and ``checking``
tests it. ``snapshot`` notices when the graph no longer describes the Learner, and ``switch`` decides which of the two ways
each update takes. ``acting`` does so for actions.

PyTorch's private names are looked up only inside functions, so that a release which changes one costs only the compiling.
"""

from sb3_maxent.compiling.acting import ActingSwitch
from sb3_maxent.compiling.switch import CompileSwitch

__all__ = ["ActingSwitch", "CompileSwitch"]
