"""Types that several environments share."""

from typing import Any

import numpy as np

Step = tuple[np.ndarray, float, bool, bool, dict[str, Any]]
GoalObservation = dict[str, np.ndarray]
