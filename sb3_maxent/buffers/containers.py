"""The data structures under the replay buffers."""

import numpy as np


class SparseArray:
    """
    An array that takes memory only for the entries that are set, indexed by arrays of integers.

    :param shape: Shape of one entry
    :param dtype: Type of its elements
    """

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.shape = shape
        self.dtype = dtype
        self._entries: dict[int, bytes] = {}  # bytes are smaller than arrays, and faster to join

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        joined = bytearray().join([self._entries[index] for index in indices.tolist()])
        return np.frombuffer(joined, self.dtype).reshape(len(indices), *self.shape)

    def __setitem__(self, indices: np.ndarray, values: np.ndarray) -> None:
        for index, value in zip(indices.tolist(), values.astype(self.dtype, copy=False), strict=True):
            self._entries[index] = value.tobytes()

    def __delitem__(self, indices: np.ndarray) -> None:
        for index in indices.tolist():
            self._entries.pop(index, None)

    def __len__(self) -> int:
        return len(self._entries)


class SumTree:
    """
    Non-negative float64 values, which a batch of indices updates or searches in O(log size).

    :param size: Number of values, all zero at first
    """

    def __init__(self, size: int) -> None:
        self._depth = (size - 1).bit_length()
        self._first_leaf = 1 << self._depth
        self._nodes = np.zeros(2 * self._first_leaf)  # node 1 is the root; node i has the children 2i and 2i + 1

    @property
    def total(self) -> float:
        return float(self._nodes[1])

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        return self._nodes[self._first_leaf + indices]

    def __setitem__(self, indices: np.ndarray, values: np.ndarray | float) -> None:
        nodes = self._first_leaf + indices
        self._nodes[nodes] = values
        left_children, right_children = self._nodes[0::2], self._nodes[1::2]
        # Sums are recomputed, not incremented: repeated indices do no harm, and the tree depends on its leaves alone.
        for _ in range(self._depth):
            nodes >>= 1
            self._nodes[nodes] = left_children[nodes] + right_children[nodes]

    def search(self, targets: np.ndarray) -> np.ndarray:
        """Return, for each target, the first index at which the cumulative sum exceeds it (the last leaf if none does)."""
        nodes = np.ones(len(targets), dtype=np.int64)
        for _ in range(self._depth):
            nodes <<= 1
            left_sums = self._nodes[nodes]
            go_right = targets >= left_sums
            targets = targets - left_sums * go_right
            nodes += go_right
        return nodes - self._first_leaf
