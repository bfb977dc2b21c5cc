"""
Run the Learner's update, and acting, as compiled code. See docs/performance.md.

``tracing`` turns the update into one graph. ``inductor`` builds a library from it, which ``cache`` keeps, or ``cuda`` a CUDA
graph, and ``checking`` tests either. ``snapshot`` notices when the graph no longer describes the Learner, and ``switch``
decides which way each update takes. ``acting`` does so for actions. ``timing`` says when they switch, and ``background``
builds a library before it is due.

PyTorch's private names are looked up only inside functions, so that a release which changes one costs only the compiling.
"""

from sb3_maxent.compiling.acting import ActingSwitch
from sb3_maxent.compiling.switch import CompileSwitch

__all__ = ["ActingSwitch", "CompileSwitch"]
