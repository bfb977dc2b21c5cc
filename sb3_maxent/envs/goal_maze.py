"""The three point mazes of Zhang, Abbeel and Pinto (2020), and a larger one."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_maxent.checks import check_choice, check_flag
from sb3_maxent.envs.goals import GoalObservation

# "#" is a wall, "S" the start, "." a cell that can be reached and "x" one that cannot.
LAYOUTS = {
    "A": """
        #############
        #S.#........#
        #..#........#
        #..#..####..#
        #.....#.....#
        #.....#.....#
        #..#..#..#..#
        #..#.....#..#
        #..#.....#..#
        #..#..#..#..#
        #.....#.....#
        #.....#.....#
        #############
    """,
    "B": """
        #############
        #..........S#
        #...........#
        #..#######..#
        #........#..#
        #........#..#
        #..#.....#..#
        #..#.....#..#
        #..#.....#..#
        #..#######..#
        #...........#
        #...........#
        #############
    """,
    "C": """
        #############
        #...........#
        #...........#
        #..#######..#
        #..#xxxxx#..#
        #..#xxxxx#..#
        #..#xxxxx#..#
        #..#xxxxx#..#
        #..#xxxxx#..#
        #..#######..#
        #...........#
        #S..........#
        #############
    """,
    "Large": """
        ###################
        #S.#...........#..#
        #..#...........#..#
        #..#..#..####..#..#
        #.....#.....#..#..#
        #.....#.....#..#..#
        #..##########..#..#
        #.....#..#........#
        #.....#..#........#
        #######..#######..#
        #.....#...........#
        #.....#...........#
        #..#..#..#######..#
        #..#.....#..#..#..#
        #..#.....#..#..#..#
        #..#..#..#..#..#..#
        #..#..#.....#.....#
        #..#..#.....#.....#
        ###################
    """,
}
N_SUB_MOVES = 10
# The lengths are those of the paper's grid. On a finer one they shrink with the cells.
N_CELLS = 13
SUB_MOVE_LENGTH = 0.01
GOAL_RADIUS = 0.1
PIXELS_PER_CELL = 16


def to_cells(positions: np.ndarray, n_cells: int = N_CELLS) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and the columns of positions (..., 2)."""
    indices = ((positions + 1) / (2 / n_cells)).astype(int).clip(0, n_cells - 1)
    return indices[..., 0], indices[..., 1]


def to_positions(cells: np.ndarray, n_cells: int = N_CELLS) -> np.ndarray:
    """Return the positions of grid coordinates (..., 2). A cell's centre is at its row and column plus 0.5."""
    return cells * (2 / n_cells) - 1


def pixel_positions(size: int) -> np.ndarray:
    """Return the position that each pixel of a square picture of a maze shows, (size, size, 2)."""
    return (np.indices((size, size)).transpose(1, 2, 0) + 0.5) * (2 / size) - 1


class GoalMazeEnv(gym.Env[GoalObservation, np.ndarray]):
    """
    A point starts in a fixed cell of a maze that covers [-1, 1]², and must go to a random goal and stay there.

    A position's first coordinate selects the row and its second the column.

    :param layout: ``"A"``, ``"B"``, ``"C"`` or ``"Large"``
    :param dense_reward: Whether the reward is minus the distance to the goal, rather than -1 until the goal is reached
    :param render_mode: ``"rgb_array"`` or ``None``
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, layout: str = "A", dense_reward: bool = False, render_mode: str | None = None) -> None:
        grid = np.array([list(row) for row in LAYOUTS[check_choice("layout", layout, LAYOUTS)].split()])
        self.walls = grid == "#"
        self.reachable = ~self.walls & (grid != "x")
        self.start = to_positions(np.argwhere(grid == "S")[0] + 0.5, len(grid))
        self.dense_reward = check_flag("dense_reward", dense_reward)
        self.render_mode = render_mode
        keys = ("observation", "achieved_goal", "desired_goal")
        space: Any = spaces.Dict({key: spaces.Box(-1.0, 1.0, shape=(2,), dtype=np.float32) for key in keys})
        self.observation_space = space
        self.action_space = spaces.Box(-1.0, 1.0, shape=(2,), dtype=np.float32)
        self.position = self.start.copy()
        self.goal = self.start.astype(np.float32)

    @property
    def scale(self) -> float:
        """The size of the cells, moves and goals, relative to the paper's."""
        return N_CELLS / len(self.walls)

    @property
    def goal_radius(self) -> float:
        return GOAL_RADIUS * self.scale

    def sample_goals(self, n: int) -> np.ndarray:
        """Draw points uniformly from the cells that are not walls, (n, 2)."""
        cells = self.np_random.choice(np.argwhere(~self.walls), size=n)
        return to_positions(cells + self.np_random.random((n, 2)), len(self.walls)).astype(np.float32)

    def set_goal(self, goal: np.ndarray) -> None:
        """Replace the goal of the current episode."""
        self.goal = np.array(goal, dtype=np.float32).reshape(2)

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> np.ndarray:
        """Return the rewards for positions (..., 2) under goals (..., 2), as hindsight replay asks for them."""
        return self._reward(_distance(achieved_goal, desired_goal))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[GoalObservation, dict[str, Any]]:
        super().reset(seed=seed)
        self.position = self.start.copy()
        self.set_goal(self.sample_goals(1)[0])
        return self._observation(), {}

    def step(self, action: np.ndarray) -> tuple[GoalObservation, float, bool, bool, dict[str, Any]]:
        self._move(*np.asarray(action).tolist())
        obs = self._observation()
        distance = float(_distance(obs["achieved_goal"], self.goal))
        return obs, self._reward(distance), False, False, {"is_success": distance < self.goal_radius}

    def render(self) -> np.ndarray | None:  # type: ignore[override]
        if self.render_mode is None:
            return None
        pixels = pixel_positions(PIXELS_PER_CELL * len(self.walls))
        frame = np.full((*pixels.shape[:2], 3), 255, dtype=np.uint8)
        frame[_distance(pixels, self.goal) < self.goal_radius] = (0, 158, 115)
        frame[self.walls[to_cells(pixels, len(self.walls))]] = (64, 64, 64)
        frame[_distance(pixels, self.position) < 0.4 * self.goal_radius] = (213, 94, 0)
        return frame

    def _move(self, down: float, right: float) -> None:
        """Stop before the first sub-move that would end in a wall. Plain floats are several times faster here than NumPy."""
        dx, dy = (SUB_MOVE_LENGTH * self.scale * min(max(speed, -1.0), 1.0) for speed in (down, right))
        width = 2 / len(self.walls)
        x, y = self.position.tolist()
        for _ in range(N_SUB_MOVES):
            if self.walls[int((x + dx + 1) / width), int((y + dy + 1) / width)]:
                break
            x, y = x + dx, y + dy
        self.position = np.array([x, y])

    def _reward(self, distance: Any) -> Any:
        return -distance if self.dense_reward else (distance <= self.goal_radius) - 1.0

    def _observation(self) -> GoalObservation:
        position = self.position.astype(np.float32)
        return {"observation": position, "achieved_goal": position.copy(), "desired_goal": self.goal.copy()}


def _distance(positions: np.ndarray, goals: np.ndarray) -> np.ndarray:
    offsets = np.subtract(positions, goals, dtype=float)
    return np.hypot(offsets[..., 0], offsets[..., 1])
