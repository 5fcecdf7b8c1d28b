import gc
import os
import shutil

import jax
import numpy as np
import pytest
from filelock import FileLock
from hypothesis import settings

from hi4d_jax import AvatarConfig, Config, SoloConfig, TrackingConfig, generate, track
from hi4d_jax.avatar.model import initialize_avatar
from hi4d_jax.body.model import Pose
from hi4d_jax.body.prior import get_joint_ranges
from hi4d_jax.cli import GC_THRESHOLD
from hi4d_jax.io.bodies import load_body

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
gc.set_threshold(GC_THRESHOLD)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Two workers: one makes the clip and tracks it, and the other takes the rest, which evens their loads."""
    for item in items:
        uses_clip = "hug" in item.fixturenames and item.path.stem not in ("test_docs", "test_notebook")
        item.add_marker(pytest.mark.xdist_group("clip" if uses_clip else "parts"))


@pytest.fixture(scope="session")
def shared_directory(tmp_path_factory):
    """A temporary directory that all workers see."""
    root = tmp_path_factory.getbasetemp()
    return root.parent if "PYTEST_XDIST_WORKER" in os.environ else root


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(shared_directory):
    """Separate from the user's, and shared by the workers and the commands that tests start."""
    directory = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(shared_directory / "compiled"))
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.02"
    jax.config.update("jax_compilation_cache_dir", directory)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.02)


@pytest.fixture(scope="session")
def config():
    """One set of small sizes for every test, so that each function compiles once."""
    return Config(
        avatar=AvatarConfig(frames=3, samples=60_000, batch=3072, steps=90),
        solo_avatar=SoloConfig(frames=3, samples=60_000, batch=3072, steps=90),
        tracking=TrackingConfig(vertices=16_384),
    )


@pytest.fixture(scope="session")
def body():
    return load_body()


@pytest.fixture(scope="session")
def avatar(body):
    return initialize_avatar(body, np.zeros(10, np.float32))


@pytest.fixture(scope="session")
def random_pose():
    def sample_pose(seed, spread=0.25):
        rng, ranges = np.random.default_rng(seed), get_joint_ranges(24)
        rotations = ranges.relaxed + spread * (rng.uniform(ranges.low, ranges.high) - ranges.relaxed)
        rotations[0] = 0, rng.uniform(-np.pi, np.pi), 0
        return jax.device_put(Pose(rotations.astype(np.float32), rng.normal(0, 0.5, 3).astype(np.float32)))

    return sample_pose


@pytest.fixture(scope="session")
def hug(shared_directory, tmp_path_factory):
    """A generated hug, subsampled to three contact-free frames and five in contact."""
    with FileLock(shared_directory / "hug.lock"):  # the second worker finds it complete
        generate("hug", shared_directory / "hug", frames=23, cell=0.012, show_progress=False)
    directory = shutil.copytree(shared_directory / "hug", tmp_path_factory.mktemp("hug"), dirs_exist_ok=True)
    for frame in set(range(1, 24)) - {7, 9, 11, 15, 17, 19, 21, 23}:
        (directory / f"input/frames/mesh-f{frame:05d}.obj").unlink()
    return directory


@pytest.fixture(scope="session")
def result(hug, config):
    report = track(hug / "input", hug / "result", config, show_progress=False)
    return hug / "result", report
