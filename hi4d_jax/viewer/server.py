"""The viser server of the interactive viewer, and the offline HTML page recorded from it."""

import threading
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import trimesh
import viser

from hi4d_jax.annotate.palette import PERSON_COLORS
from hi4d_jax.body.model import Body
from hi4d_jax.errors import InputError
from hi4d_jax.formatting import format_count, format_ranges
from hi4d_jax.io.pins import PinsFile
from hi4d_jax.rendering.preview import EXPLODE_DISTANCE, compute_principal_axis
from hi4d_jax.results.result import Result
from hi4d_jax.viewer.layers import PERSON_LAYERS, SCAN_LAYERS, ColoredMesh, FrameLayers

PINNING_DISABLED = "none (disabled)"
CACHED_FRAME_COUNT = 8
OFFLINE_FACE_COUNT = 20_000  # per frame, over all people
MAX_FULL_DETAIL_FRAME_COUNT = 50  # a longer offline page gets fewer faces per frame, down to a quarter
OFFLINE_FPS = 15
EXPLODED_VIEW_DISTANCE = 2.2  # metres between the offline page's assembled and exploded views


def _compute_group_axis(layers: FrameLayers) -> np.ndarray:
    return compute_principal_axis(np.array([mesh.center for mesh in layers.instances]))


def start_server(port: int, layers: FrameLayers, camera_distance: float = 2.2) -> viser.ViserServer:
    """Start a server that listens on 127.0.0.1 only, without viser's button for public sharing.

    Args:
        port: The first port to try, or 0 for any free port.
        layers: The frame whose instances the initial camera faces.
        camera_distance: Metres from their centroid to the camera.
    """
    server = viser.ViserServer("127.0.0.1", port, "hi4d", verbose=False)
    server.gui.configure_theme(show_share_button=False, show_logo=False)
    server.scene.set_up_direction("+y")
    center, axis = np.mean([mesh.center for mesh in layers.instances], axis=0), _compute_group_axis(layers)
    position = center + 0.2 * axis + [0, 0.3, 0] + camera_distance * np.cross(axis, [0, 1, 0])
    server.initial_camera.up = (0, 1, 0)
    server.initial_camera.look_at, server.initial_camera.position = center, position
    return server


def _convert_to_trimesh(colored_mesh: ColoredMesh) -> trimesh.Trimesh:
    mesh = colored_mesh.mesh
    # viser sends the mesh as glTF, whose vertex colours are linear.
    colors = (255 * (np.broadcast_to(colored_mesh.colors, mesh.vertices.shape) / 255) ** 2.2).astype(np.uint8)
    return trimesh.Trimesh(mesh.vertices, mesh.faces, None, mesh.vertex_normals, vertex_colors=colors, process=False)


class Viewer:
    """Serves a result with a timeline and layers, and records clicks on the scan as pins."""

    def __init__(self, result: Result, model: Body, pins: PinsFile, port: int) -> None:
        """Start the server and show the first frame.

        Args:
            result: The result to show.
            model: The body model that it was tracked with.
            pins: The file that clicks are appended to.
            port: The first port to try, or 0 for any free port.
        """
        self.result, self.pins, self.lock = result, pins, threading.RLock()
        self.get_layers = lru_cache(CACHED_FRAME_COUNT)(lambda index: FrameLayers(result, result.frames[index], model))
        self.server = start_server(port, self.get_layers(0))
        self.scene_nodes: list[tuple[Any, np.ndarray]] = []  # each mesh's handle and explode direction
        flagged_frames = result.report.get("frames_to_check", [])
        self.flagged_indices = [index for index, frame in enumerate(result.frames) if frame in flagged_frames]
        self._add_controls()
        self.update_scene()

    @property
    def url(self) -> str:
        """The address to open in a browser."""
        return f"http://127.0.0.1:{self.server.get_port()}"

    @property
    def layers(self) -> FrameLayers:
        """The layers of the frame that the timeline selects."""
        return self.get_layers(min(self.timeline.value, len(self.result.frames) - 1))

    def _add_controls(self) -> None:
        gui, max_index = self.server.gui, max(len(self.result.frames) - 1, 1)
        marks = tuple((index, "!") for index in self.flagged_indices)
        person_options = (PINNING_DISABLED, *(f"person {person}" for person in range(self.result.people)))
        self.caption = gui.add_markdown("")
        self.timeline: Any = gui.add_slider("Timeline", 0, max_index, 1, 0, marks=marks)
        self.play_checkbox = gui.add_checkbox("Play", False)
        gui.add_button("Next frame to check", disabled=not marks).on_click(lambda _: self._seek_flagged_frame())
        self.layer_dropdown: Any = gui.add_dropdown("Layer", (*SCAN_LAYERS, *PERSON_LAYERS), initial_value="labels")
        self.explode_slider = gui.add_slider("Pull apart", 0.0, 1.5, 0.01, 0.0)
        self.person_dropdown = gui.add_dropdown("Click pins to", person_options)
        gui.add_button("Undo the last pin").on_click(lambda _: self._edit_pins(self.pins.undo))
        self.status_text: Any = gui.add_text("Pins", "", multiline=True, disabled=True)
        self.timeline.on_update(lambda _: self.update_scene())
        self.layer_dropdown.on_update(lambda _: self.update_scene())
        self.explode_slider.on_update(lambda _: self._update_exploded_view())
        self.person_dropdown.on_update(lambda _: self._select_pinnable_layer())
        self.server.scene.on_click()(self._pin_clicked_vertex)

    def update_scene(self) -> None:
        """Send the selected frame's layer and pins to the clients, or show the error if they cannot be read."""
        with self.lock:
            layers, scene = self.layers, self.server.scene
            try:
                meshes, pins = layers.load_layer(self.layer_dropdown.value), self.pins.read().get(layers.frame, {})
                pin_positions = layers.scan.vertices[list(pins)] if pins else np.zeros((0, 3))
            except (InputError, IndexError) as error:
                self.status_text.value = str(error)
                return
            with self.server.atomic():
                for handle, _ in self.scene_nodes[len(meshes) :]:
                    handle.remove()
                self.scene_nodes = []
                for index, mesh in enumerate(meshes):
                    position = self.explode_slider.value * mesh.explode_direction
                    handle = scene.add_mesh_trimesh(f"/{index}", _convert_to_trimesh(mesh), position=position)
                    self.scene_nodes.append((handle, mesh.explode_direction))
                scene.add_point_cloud("/pins", pin_positions, PERSON_COLORS[list(pins.values())] // 2, point_size=0.03)
            flagged_ranges = format_ranges([self.result.frames[index] for index in self.flagged_indices]) or "none"
            self.caption.content = f"**Frame {layers.frame}**. Frames to check: {flagged_ranges}."

    def _select_pinnable_layer(self) -> None:
        if self.person_dropdown.value != PINNING_DISABLED and self.layer_dropdown.value not in SCAN_LAYERS:
            self.layer_dropdown.value = "labels"

    def _update_exploded_view(self) -> None:
        if self.layer_dropdown.value not in PERSON_LAYERS:
            self.layer_dropdown.value = "instances"
        with self.lock:
            for handle, direction in self.scene_nodes:
                handle.position = self.explode_slider.value * direction

    def _seek_flagged_frame(self) -> None:
        later_indices = (index for index in self.flagged_indices if index > self.timeline.value)
        self.timeline.value = next(later_indices, self.flagged_indices[0])

    def _pin_clicked_vertex(self, click: viser.SceneClickEvent) -> None:
        if self.person_dropdown.value == PINNING_DISABLED or self.layer_dropdown.value not in SCAN_LAYERS:
            return
        with self.lock:
            layers = self.layers
            if (vertex := layers.pick_vertex(np.array(click.ray_origin), np.array(click.ray_direction))) is not None:
                self._edit_pins(self.pins.add, layers.frame, vertex, int(self.person_dropdown.value.split()[-1]))

    def _edit_pins(self, edit: Callable[..., object], *args: int) -> None:
        with self.lock:
            try:
                edit(*args)
                pin_count = format_count(sum(map(len, self.pins.read().values())), "pin")
                self.status_text.value = f"{pin_count} in {self.pins.path}. Pass it to hi4d track as --pins."
            except (InputError, OSError) as error:
                self.status_text.value = str(error)
            self.update_scene()

    def advance_playback(self) -> None:
        """Advance the timeline by one frame, cyclically, if playback is enabled."""
        if self.play_checkbox.value:
            self.timeline.value = (self.timeline.value + 1) % len(self.result.frames)


def make_offline_page(result: Result, model: Body) -> str:
    """Return a self-contained HTML page that plays the instances beside their exploded view.

    Meshes are decimated to limit the size of the page.

    Args:
        result: The result to show.
        model: The body model that it was tracked with.
    """
    first_layers = FrameLayers(result, result.frames[0], model)
    server = start_server(0, first_layers, camera_distance=3.0)
    detail = np.clip(MAX_FULL_DETAIL_FRAME_COUNT / len(result.frames), 0.25, 1)
    face_count = int(OFFLINE_FACE_COUNT * detail / result.people)
    try:
        serializer = server.get_scene_serializer()
        offset = EXPLODED_VIEW_DISTANCE / 2 * _compute_group_axis(first_layers)
        quaternions = np.array(2 * [[1.0, 0, 0, 0]])
        for frame in result.frames:
            instances = FrameLayers(result, frame, model).load_layer("instances")
            for person, instance in enumerate(instances):
                mesh = trimesh.Trimesh(instance.mesh.vertices, instance.mesh.faces, process=False)
                if len(mesh.faces) > face_count:
                    mesh = mesh.simplify_quadric_decimation(face_count=face_count)
                positions = np.array([-offset, offset + EXPLODE_DISTANCE * instance.explode_direction])
                server.scene.add_batched_meshes_simple(
                    f"/person {person}",
                    mesh.vertices,
                    mesh.faces,
                    quaternions,
                    positions,
                    batched_colors=instance.colors,
                    lod="off",
                )
            caption = f"frame {frame}" + "   CHECK" * (frame in result.report.get("frames_to_check", []))
            center = np.mean([instance.mesh.center for instance in instances], axis=0)
            server.scene.add_label("/caption", caption, position=center + np.array([0, 1.1, 0]))
            serializer.insert_sleep(1 / OFFLINE_FPS)
        return serializer.as_html()
    finally:
        server.stop()
