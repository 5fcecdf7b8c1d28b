"""`track` on a clip that simulated cameras reconstructed, with bridges of several centimetres."""

import numpy as np
import pytest

from hi4d_jax import Result, generate, track
from hi4d_jax.rendering.report_page import render_people_apart
from tests.helpers import compute_zone_accuracy, copy_frames, load_instance

FRAMES = [7, 9, 11, 13, 15, 17, 19]
CONTACT_FRAMES = [17, 19]


@pytest.fixture(scope="module")
def rig_clip(tmp_path_factory):
    generate(
        "hug",
        directory := tmp_path_factory.mktemp("rig"),
        frames=FRAMES[-1],
        cell=0.014,
        rig="sparse",
        show_progress=False,
    )
    return directory


@pytest.fixture(scope="module")
def rig_result(rig_clip, config, tmp_path_factory):
    directory = tmp_path_factory.mktemp("rig_result")
    seq = copy_frames(rig_clip, directory / "seq", {frame: frame for frame in FRAMES})
    return track(seq, directory / "out", config, show_progress=False), Result(directory / "out")


@pytest.mark.usefixtures("result")  # its worker has compiled the tracker
class TestRigClip:
    def test_bridges_are_removed_and_labelled(self, rig_clip, rig_result):
        """A cut that trusts the whole scan has 0.963, over 5 mm and over 340 cm²."""
        _, result = rig_result
        assert compute_zone_accuracy(rig_clip, result.directory, {frame: frame for frame in CONTACT_FRAMES}) > 0.972
        for frame in CONTACT_FRAMES:
            truth = [load_instance(rig_clip / "truth", person, frame) for person in (0, 1)]
            for actual, expected, partner in zip(result.instances(frame), truth, truth[::-1], strict=True):
                is_near = partner.compute_distance(actual.vertices, 0) < 0.05
                errors, areas = expected.compute_distance(actual.vertices[is_near]), actual.vertex_areas[is_near]
                assert np.average(errors, weights=areas) < 0.0036 and areas[errors > 0.01].sum() < 0.012
                assert actual.is_closed and len(actual.split_components(0)) == 1

    def test_the_report_describes_the_rig_and_flags_nothing(self, rig_result, result):
        report, _ = rig_result
        assert report.rig.bridge_width_mm > 20 > 15 > result[1].rig.bridge_width_mm
        assert 0.3 < report.rig.noise_mm < 2
        assert report.frames_to_check == [] and not any(frame.flags for frame in report.frames)

    def test_inferred_surface_is_stored_and_drawn_pale(self, rig_result):
        _, result = rig_result
        frame = CONTACT_FRAMES[-1]
        people = result.instances(frame), result.load_instance_masks(frame), result.instance_contact(frame)
        for mesh, masks, contact in zip(*people, strict=True):
            assert masks["observed"][contact["contact"] > 0].mean() < 0.1
            assert np.average(masks["observed"], weights=mesh.vertex_areas) > 0.75
        # The first person is blue, so only pale pixels have much red.
        image = render_people_apart(result, frame).astype(int)
        is_pale = (image[..., 0] > image[..., 2] / 2) & (image[..., 0] < image[..., 2])
        from_partner, from_behind, *_ = (panel.sum() for panel in np.hsplit(is_pale, 4))
        assert from_partner > 3 * from_behind > 0
