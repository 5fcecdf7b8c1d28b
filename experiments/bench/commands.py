"""End-to-end benchmarks of `hi4d` commands, each in a separate process."""

import math
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import trimesh

from hi4d_jax import generate
from hi4d_jax.io.meshes import read_mesh, write_obj
from hi4d_jax.mesh.triangle_mesh import Mesh

FRAME_COUNT = 24


@dataclass(frozen=True)
class CommandRunner:
    """Runs commands whose clips, outputs and compilation cache are in `directory`."""

    directory: Path

    def measure_command(self, *arguments: object) -> tuple[float, float]:
        """Run `hi4d` once, and return its wall time in seconds and peak memory in gigabytes."""
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(self.directory / "compiled")}
        command = [sys.executable, "-m", "experiments.bench.measure", sys.executable, "-m", "hi4d_jax", *arguments]
        seconds, gigabytes = map(float, subprocess.check_output(list(map(str, command)), env=environment).split())
        return seconds, gigabytes

    def benchmark_command(
        self, name: str, *arguments: object, cold: bool = False, call_count: int = 1
    ) -> dict[str, Any]:
        """Return a table row with the time and memory of a command.

        Args:
            name: The label of the row.
            arguments: The arguments of `hi4d`.
            cold: Whether to make an additional first call, with an empty compilation cache.
            call_count: The number of warm runs. The last is reported.
        """
        if cold:
            shutil.rmtree(self.directory / "compiled", ignore_errors=True)
        measurements = [self.measure_command(*arguments) for _ in range(call_count + cold)]
        return {
            "what": name,
            "cold_s": measurements[0][0] if cold else None,
            "warm_s": measurements[-1][0],
            "peak_gb": measurements[-1][1],
        }

    def make_output_arguments(self, name: str) -> tuple[object, ...]:
        """Return the arguments that make a command overwrite the output `name` without progress bars."""
        return "--out", self.directory / name, "--overwrite", "--quiet"

    def generate_clip(self, scene: str) -> Path:
        """Generate `scene` unless it exists, and return the directory of its scans."""
        generate(scene, self.directory / scene, frames=FRAME_COUNT, cell=0.012, solo=24 * (scene == "solo"))
        return self.directory / scene / "input"

    def make_remeshed_clip(self, face_count: int, frame_count: int) -> Path:
        """Return the directory of the hug remeshed to `face_count` faces, looped back and forth to `frame_count`."""
        if not (directory := self.directory / f"hug-{face_count}-{frame_count}").exists():
            sources = sorted((self.generate_clip("hug") / "frames").glob("*.obj"))
            for index in range(frame_count):
                if index >= FRAME_COUNT:
                    phase = index % (2 * FRAME_COUNT - 2)
                    (directory / f"{index}.obj").symlink_to(f"{min(phase, 2 * FRAME_COUNT - 2 - phase)}.obj")
                    continue
                scan = read_mesh(sources[index])
                mesh = trimesh.Trimesh(scan.vertices, scan.faces, process=False)
                subdivision_count = max(math.ceil(math.log(face_count / len(mesh.faces), 4)), 0)
                mesh = mesh.simplify_quadric_decimation(face_count=face_count // 4**subdivision_count)
                for _ in range(subdivision_count):
                    mesh = mesh.subdivide()
                write_obj(directory / f"{index}.obj", Mesh.from_arrays(mesh.vertices, mesh.faces))
        return directory


def benchmark_commands(runner: CommandRunner) -> Iterator[dict[str, Any]]:
    """Yield one row for each command, on a two-person clip."""
    hug, solo_scans, result = (
        runner.generate_clip("hug"),
        runner.generate_clip("solo").parent / "solo/0",
        runner.directory / "result",
    )
    yield runner.benchmark_command("hi4d --help", "--help", call_count=2)
    yield runner.benchmark_command(
        f"track, 2 people, {FRAME_COUNT} frames", "track", hug, *runner.make_output_arguments("result"), cold=True
    )
    yield runner.benchmark_command(
        "register, 1 scan",
        "register",
        solo_scans / "mesh-f00001.obj",
        *runner.make_output_arguments("registered"),
        cold=True,
    )
    yield runner.benchmark_command(
        "avatar, 24 scans", "avatar", solo_scans, *runner.make_output_arguments("avatar"), cold=True
    )
    for export_format in ("hi4d", "glb", "animation"):
        yield runner.benchmark_command(
            f"export --format {export_format}",
            "export",
            result,
            "--format",
            export_format,
            *runner.make_output_arguments(export_format),
        )
    yield runner.benchmark_command(
        "evaluate geometry --every 6",
        "evaluate",
        "geometry",
        result,
        "--truth",
        hug.parent / "truth",
        "--every",
        6,
        "--quiet",
    )
    yield runner.benchmark_command("evaluate bodies", "evaluate", "bodies", result, "--truth", hug.parent / "truth")
    yield runner.benchmark_command("stats", "stats", result, *runner.make_output_arguments("stats"))
    yield runner.benchmark_command("render", "render", result, *runner.make_output_arguments("video.gif"))
    yield runner.benchmark_command(
        "view --save", "view", result, "--save", runner.directory / "page.html", "--overwrite"
    )


def benchmark_scaling(runner: CommandRunner) -> Iterator[dict[str, Any]]:
    """Yield rows for tracking at increasing face and frame counts."""
    for face_count, frame_count, call_count in (
        (20_000, FRAME_COUNT, 2),
        (80_000, FRAME_COUNT, 1),
        (800_000, FRAME_COUNT, 1),
        (80_000, 10 * FRAME_COUNT, 1),
    ):
        sequence = runner.make_remeshed_clip(face_count, frame_count)
        yield runner.benchmark_command(
            f"track, {face_count} faces, {frame_count} frames",
            "track",
            sequence,
            *runner.make_output_arguments("scaled"),
            call_count=call_count,
        )


def benchmark_person_counts(runner: CommandRunner) -> Iterator[dict[str, Any]]:
    """Yield rows for tracking one, three and four people."""
    for scene, person_count in (("solo", 1), ("three", 3), ("four", 4)):
        yield runner.benchmark_command(
            f"track, {person_count} people, {FRAME_COUNT} frames",
            "track",
            runner.generate_clip(scene),
            *runner.make_output_arguments("crowd"),
            cold=True,
        )
