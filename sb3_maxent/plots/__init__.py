"""Pictures of trained models. They need no display, and leave Matplotlib's settings and the random generators as they were."""

from sb3_maxent.plots.curriculum import curriculum_snapshot, plot_curriculum
from sb3_maxent.plots.multigoal import goal_shares, plot_multigoal, plot_rollouts
from sb3_maxent.plots.q_panels import plot_q_function
from sb3_maxent.plots.q_picture import plot_q_along_episode, plot_q_at_states
from sb3_maxent.plots.skills import plot_skills
from sb3_maxent.plots.video import record_video

__all__ = [
    "curriculum_snapshot",
    "goal_shares",
    "plot_curriculum",
    "plot_multigoal",
    "plot_q_along_episode",
    "plot_q_at_states",
    "plot_q_function",
    "plot_rollouts",
    "plot_skills",
    "record_video",
]
