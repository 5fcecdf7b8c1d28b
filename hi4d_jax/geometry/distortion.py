"""OpenCV's lens distortion model, its valid field of view, and its inverse.

Points are normalized image coordinates (x/z, y/z). The coefficients are a prefix of
k1, k2, p1, p2, k3, k4, k5, k6, s1, s2, s3, s4, tau_x, tau_y.
"""

import numpy as np

MAX_COEFFICIENT_COUNT = 14
PROFILE_RADII = np.tan(np.radians(np.arange(0, 89.1, 0.25)))
PROFILE_AZIMUTH_COUNT = 32
MAX_INITIAL_FRACTION = 0.8  # of the valid radius, at which the Jacobian can be singular
MAX_NEWTON_STEPS = 40
NEWTON_TOLERANCE = 1e-11  # in normalized coordinates: under a millionth of a pixel
DIFFERENCE_STEP = 1e-7


def _apply_sensor_tilt(points: np.ndarray, tau_x: float, tau_y: float) -> np.ndarray:
    """Project onto a sensor that is rotated by `tau_x` about X and `tau_y` about Y (the Scheimpflug model)."""
    (cos_x, cos_y), (sin_x, sin_y) = np.cos([tau_x, tau_y]), np.sin([tau_x, tau_y])
    x, y = points[..., :1], points[..., 1:]
    depth = sin_y * x - cos_y * sin_x * y + cos_y * cos_x
    return np.concatenate([cos_x * x, cos_y * y - sin_x * sin_y * x], -1) / depth


def distort_points(points: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Apply the radial, tangential, thin-prism and tilt terms to (..., 2) points, as `cv2.projectPoints` does.

    The result is meaningful only within the radius that `compute_radial_profile` ends at.
    """
    padded = list(coefficients) + [0.0] * (MAX_COEFFICIENT_COUNT - len(coefficients))
    k1, k2, p1, p2, k3, k4, k5, k6, s1, s2, s3, s4, tau_x, tau_y = padded
    with np.errstate(all="ignore"):  # the rational and tilt terms have poles outside the valid radius
        r2 = (points**2).sum(-1, keepdims=True)
        radial = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
        tangential = 2 * points.prod(-1, keepdims=True) * [p1, p2] + (r2 + 2 * points**2) * [p2, p1]
        distorted = points * radial + tangential + r2 * ([s1, s3] + r2 * [s2, s4])
        return _apply_sensor_tilt(distorted, tau_x, tau_y) if tau_x or tau_y else distorted


def compute_radial_profile(coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Tabulate the distorted radius from the optical axis outwards, for as long as it increases in every azimuth.

    Beyond that, the model maps points from outside the field of view back into the image. The profile is sampled,
    not solved for: a calibrated rational model often has a pole that a zero nearly cancels, which is harmless.

    Returns:
        The undistorted radii, of which the last is the largest valid one, and the mean distorted radius at each.
    """
    azimuths = np.linspace(0, 2 * np.pi, PROFILE_AZIMUTH_COUNT, endpoint=False)
    directions = np.c_[np.cos(azimuths), np.sin(azimuths)]
    with np.errstate(invalid="ignore"):
        radii = (distort_points(PROFILE_RADII[:, None, None] * directions, coefficients) * directions).sum(-1)
        is_increasing = ((np.diff(radii, axis=0) > 0) & np.isfinite(radii[1:])).all(1)
    count = 1 + np.logical_and.accumulate(is_increasing).sum()
    return PROFILE_RADII[:count], radii[:count].mean(1)


def _compute_newton_steps(points: np.ndarray, targets: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    values = distort_points(points + DIFFERENCE_STEP * np.eye(3, 2)[:, None], coefficients)
    (a, c), (b, d) = ((values[:2] - values[2]) / DIFFERENCE_STEP).transpose(0, 2, 1)
    u, v = (targets - values[2]).T
    return np.c_[d * u - b * v, a * v - c * u] / (a * d - b * c)[:, None]


def undistort_points(
    distorted: np.ndarray, coefficients: np.ndarray, profile: tuple[np.ndarray, np.ndarray]
) -> np.ndarray:
    """Invert `distort_points` within the valid radius, by Newton's method with backtracking.

    Args:
        distorted: (..., 2) points.
        coefficients: The distortion coefficients.
        profile: Their `compute_radial_profile`, which gives the initial guess and the valid radius.

    Returns:
        (..., 2) finite points. A point that the lens cannot produce gives one at the edge of the field of view.
    """
    targets, (radii, distorted_radii) = distorted.reshape(-1, 2), profile
    target_radii = np.linalg.norm(targets, axis=1, keepdims=True)
    initial_radii = np.minimum(np.interp(target_radii, distorted_radii, radii), MAX_INITIAL_FRACTION * radii[-1])
    points = targets * initial_radii / np.maximum(target_radii, 1e-300)
    errors = np.linalg.norm(distort_points(points, coefficients) - targets, axis=1)
    step_sizes = np.ones((len(points), 1))
    with np.errstate(all="ignore"):  # a singular Jacobian gives a non-finite candidate, which is rejected
        for _ in range(MAX_NEWTON_STEPS):
            if not len(active := np.flatnonzero(errors > NEWTON_TOLERANCE)):
                break
            steps = _compute_newton_steps(points[active], targets[active], coefficients)
            candidates = points[active] + step_sizes[active] * steps
            candidates *= np.minimum(1, radii[-1] / np.linalg.norm(candidates, axis=1, keepdims=True))
            new_residuals = distort_points(candidates, coefficients) - targets[active]
            new_errors = np.linalg.norm(new_residuals, axis=1)
            is_better = new_errors < errors[active]
            points[active[is_better]], errors[active[is_better]] = candidates[is_better], new_errors[is_better]
            step_sizes[active] = np.minimum(1, step_sizes[active] * np.where(is_better, 2, 0.25)[:, None])
    return points.reshape(distorted.shape)
