"""Kaiser's varimax, by turning one pair of components at a time to its best angle.

Unlike a gradient method, that leaves a start at which the criterion is least, as it is for two scaled features.
"""

import numpy as np

from bigpca.blocks import Array
from bigpca.blocks.compiling import compiled, inlined


@inlined
def _turn(x: Array, y: Array, angle: float) -> None:
    cosine, sine = np.cos(angle), np.sin(angle)
    for j in range(len(x)):
        x[j], y[j] = cosine * x[j] + sine * y[j], cosine * y[j] - sine * x[j]


@compiled
def sweep(loadings: Array, turns: Array) -> float:
    """Turn every pair of rows of both arrays in place. Returns the largest angle."""
    largest, p = 0.0, loadings.shape[1]
    for first in range(len(loadings)):
        for second in range(first + 1, len(loadings)):
            x, y = loadings[first], loadings[second]
            sum_u = sum_v = sum_uu = sum_vv = sum_uv = 0.0
            for j in range(p):
                u, v = x[j] * x[j] - y[j] * y[j], 2 * x[j] * y[j]
                sum_u, sum_v, sum_uu, sum_vv, sum_uv = (
                    sum_u + u,
                    sum_v + v,
                    sum_uu + u * u,
                    sum_vv + v * v,
                    sum_uv + u * v,
                )
            rise, run = 2 * (sum_uv - sum_u * sum_v / p), sum_uu - sum_vv - (sum_u**2 - sum_v**2) / p
            if np.hypot(rise, run) > 1e-12 * (sum_uu + sum_vv):  # Otherwise every angle is as good.
                angle = np.arctan2(rise, run) / 4
                largest = max(largest, abs(angle))
                _turn(x, y, angle)
                _turn(turns[first], turns[second], angle)
    return largest
