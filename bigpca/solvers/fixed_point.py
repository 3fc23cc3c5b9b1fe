"""Anderson's acceleration of an iteration that creeps towards its fixed point."""

import numpy as np

from bigpca.blocks import Array

_MEMORY = 8


class Anderson:
    """Mixes the last few steps into the one that a linear model says would have needed no more."""

    def __init__(self) -> None:
        self._states: list[Array] = []
        self._steps: list[Array] = []

    def next(self, state: Array, step: Array) -> Array:
        """The state to try after this one, which the iteration itself would move by ``step``."""
        if self._steps and np.linalg.norm(step) > 2 * min(map(np.linalg.norm, self._steps)):
            self._states, self._steps = [], []  # The model has stopped holding.
        self._states, self._steps = [*self._states[-_MEMORY:], state], [*self._steps[-_MEMORY:], step]
        if len(self._steps) == 1:
            return state + step
        moves, changes = np.diff(self._states, axis=0), np.diff(self._steps, axis=0)
        mixture = np.linalg.lstsq(changes.T, step, rcond=1e-8)[0]
        leap = step - mixture @ (moves + changes)
        # Where the iteration is leaving a saddle, the model would lead back to it.
        return state + (leap if leap @ step > 0 else step)
