"""Replay buffers: compact storage, n-step returns and priorities in any combination, and hindsight goals."""

from sb3_maxent.buffers.chained import ChainedReplayBuffer
from sb3_maxent.buffers.checks import check_fits_in_memory
from sb3_maxent.buffers.factory import make_replay_buffer
from sb3_maxent.buffers.hindsight import HindsightReplayBuffer
from sb3_maxent.buffers.prioritized import PrioritizedReplayBuffer, PrioritizedSamples
from sb3_maxent.buffers.state import can_sample

__all__ = [
    "ChainedReplayBuffer",
    "HindsightReplayBuffer",
    "PrioritizedReplayBuffer",
    "PrioritizedSamples",
    "can_sample",
    "check_fits_in_memory",
    "make_replay_buffer",
]
