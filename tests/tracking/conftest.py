import pytest

from hi4d_jax.tracking.tracker import Tracker
from tests.tracking.scenes import BACK_TO_BACK, make_raised_arm_poses, simulate_scan


@pytest.fixture(scope="session")
def tracker(avatar, body, config):
    return Tracker([avatar, avatar], [body, body], BACK_TO_BACK, config)


@pytest.fixture(scope="session")
def back_to_back_scan(tracker):
    return simulate_scan(tracker, BACK_TO_BACK)


@pytest.fixture(scope="session")
def raised_arm_scan(tracker):
    return simulate_scan(tracker, make_raised_arm_poses())
