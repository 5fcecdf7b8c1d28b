"""report.html: the preview, charts of fit and contact, and the worst frames. It needs no script and no network."""

import base64
import io
from collections.abc import Sequence
from html import escape
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from hi4d_jax.annotate.palette import PERSON_COLORS, WARNING_COLOR
from hi4d_jax.formatting import format_count, format_ranges
from hi4d_jax.rendering.shading import BACKGROUND_INTENSITY, OrthographicView, render_meshes
from hi4d_jax.results.report import RigReport
from hi4d_jax.results.result import Result

WORST_FRAME_COUNT = 3
PANEL_SIZE = (300, 440)  # pixels
INFERRED_WHITE_FRACTION = 0.7  # the fraction of white in the colour of inferred surface
FLAG_DESCRIPTIONS = {
    "lost": "Tracking lost a limb or more",
    "labels": "Poorly fitted surface could belong to another person",
    "hidden_surface": "The hidden surface disagrees with the scan",
    "hidden_cloth": "Much loose cloth is hidden",
    "hidden_hand": "A hand that touches another person is almost wholly hidden",
    "pin": "The avatars disagree with a pin",
    "cut": "The cut failed, so the mesh is the avatar",
}
CHART_WIDTH, CHART_HEIGHT, CHART_MARGIN = 760, 110, 46  # SVG user units
STYLESHEET = "body{font:15px/1.5 system-ui;max-width:800px;margin:2em auto;padding:0 1em}img,svg{max-width:100%}"


def _format_chart(title: str, frames: Sequence[int], values: Sequence[float], flagged_frames: Sequence[int]) -> str:
    """Return a heading and an SVG line chart of `values` over `frames`, with `flagged_frames` highlighted."""
    y_max, frame_span = 1.05 * max(values) or 1, frames[-1] - frames[0] or 1
    x = {frame: CHART_MARGIN + (CHART_WIDTH - 2 * CHART_MARGIN) * (frame - frames[0]) / frame_span for frame in frames}
    points = " ".join(
        f"{x[frame]:.1f},{CHART_HEIGHT * (1 - value / y_max):.1f}" for frame, value in zip(frames, values, strict=True)
    )
    highlights = "".join(
        f'<path d="M{x[frame]:.1f} 0V{CHART_HEIGHT}" stroke="#f3a5ad" stroke-width="4"/>' for frame in flagged_frames
    )
    ticks = [
        (4, 12, f"{y_max:.3g}"),
        (4, CHART_HEIGHT, 0),
        *((x[frame] - 6, CHART_HEIGHT + 16, frame) for frame in frames[:: len(frames) // 10 + 1]),
    ]
    return (
        f'<h3>{title}</h3><svg viewBox="0 0 {CHART_WIDTH} {CHART_HEIGHT + 20}" font-size="12" role="img">{highlights}'
        f'<path d="M{CHART_MARGIN} 0V{CHART_HEIGHT}H{CHART_WIDTH - CHART_MARGIN}" fill="none" stroke="#999"/>'
        f'<polyline points="{points}" fill="none" stroke="#1c78ff" stroke-width="2"/>'
        + "".join(f'<text x="{tick_x:.0f}" y="{tick_y}">{text}</text>' for tick_x, tick_y, text in ticks)
        + "</svg>"
    )


def render_people_apart(result: Result, frame: int) -> np.ndarray:
    """Return a (height, width, 3) image of each person alone, from their nearest partner and from behind.

    Inferred surface is pale, and suspect surface has WARNING_COLOR.
    """
    people = [result.world.mesh_to_internal(mesh) for mesh in result.instances(frame)]
    centers, panels = np.array([mesh.center for mesh in people]), []
    view_height = 1.1 * max(np.ptp(mesh.vertices, axis=0).max() for mesh in people)
    for person, (mesh, masks) in enumerate(zip(people, result.load_instance_masks(frame), strict=True)):
        colors = np.tile(PERSON_COLORS[person], (len(mesh.vertices), 1)).astype(float)
        if masks:
            colors[~masks["observed"]] += INFERRED_WHITE_FRACTION * (255 - PERSON_COLORS[person])
            colors[masks["suspect"]] = WARNING_COLOR
        offsets = centers - centers[person]
        x, _, z = offsets[np.linalg.norm(offsets, axis=1).argsort()[:2][-1]]
        center = (mesh.vertices.min(0) + mesh.vertices.max(0)) / 2
        views = [OrthographicView(center, view_height, np.arctan2(x, z) + turn, PANEL_SIZE) for turn in (0, np.pi)]
        panels.append(np.hstack([render_meshes([mesh], [colors], view) for view in views]))
    panels += [np.full_like(panels[0], BACKGROUND_INTENSITY)] * (len(panels) % 2)
    return np.vstack([np.hstack(pair) for pair in batched(panels, 2)])


def _format_flag(flag: dict[str, Any], unit: float) -> str:
    decimal_count = max(round(np.log10(unit)) + 3, 0)  # millimetres
    position = ", ".join(f"{coordinate:.{decimal_count}f}" for coordinate in flag["position"])
    return f"{FLAG_DESCRIPTIONS[flag['reason']]}, on person {flag['person']} near ({position})"


def _format_flag_table(records: Sequence[dict[str, Any]], unit: float) -> str:
    rows = [
        f"<tr><td>{record['frame']}<td>{_format_flag(flag, unit)}" for record in records for flag in record["flags"]
    ]
    return f"<h2>Flags</h2><table><tr><th>Frame<th>Reason and location{''.join(rows)}</table>" if rows else ""


def _format_frame_section(result: Result, record: dict[str, Any]) -> str:
    """Return a heading, the frame's flags, and an embedded JPEG of its people drawn apart."""
    frame, fit, jpeg = record["frame"], record["fit"], io.BytesIO()
    Image.fromarray(render_people_apart(result, frame)).save(jpeg, "JPEG", quality=88)
    data_url = f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
    return (
        f"<h3>Frame {frame}: {fit['doubtful_cm2']:.0f} cm² uncertain, {fit['conflicting_cm2']:.0f} cm² conflicting</h3>"
        + "".join(f"<p>{_format_flag(flag, result.world.unit)}.</p>" for flag in record["flags"])
        + f'<img alt="The people of frame {frame}, drawn apart" src="{data_url}">'
    )


def write_report_page(path: Path, result: Result) -> None:
    """Write the HTML report of `result` to `path`. It links to `preview.gif` in the same directory."""
    report = result.report
    records, flagged_frames = report["frames"], report["frames_to_check"]
    frames = [record["frame"] for record in records]
    fit_errors = [record["fit"]["fit_mm"] for record in records]
    uncertain_areas = [record["fit"]["doubtful_cm2"] for record in records]
    contact_percentages = [100 * float(np.mean(result.bodies(frame, ("contact",))["contact"] > 0)) for frame in frames]
    conflicting_areas = [record["fit"]["conflicting_cm2"] for record in records]
    severities = [
        (record["check"], record["fit"]["doubtful_cm2"] + record["fit"]["conflicting_cm2"], record["fit"]["fit_mm"])
        for record in records
    ]
    ranking = sorted(range(len(records)), key=severities.__getitem__, reverse=True)
    parts = [
        f'<!doctype html><meta charset="utf-8"><title>hi4d report</title><style>{STYLESHEET}</style>',
        f"<h1>{escape(report['source'])}</h1>",
        f"<p>{format_count(len(frames), 'frame')}, {format_count(report['people'], 'person', 'people')}. "
        f"Frames to check (pink in the charts): {format_ranges(flagged_frames) or 'none'}.</p>",
        f"<p>{RigReport(**report['rig']).format_summary()}</p>",
        *(f"<p>{escape(note)}</p>" for note in report["notes"]),
        '<img alt="The scan, and an exploded view of its instances" src="preview.gif"><h2>Metrics per frame</h2>',
        _format_chart("Mean distance from the observed scan to the avatars, mm", frames, fit_errors, flagged_frames),
        _format_chart("Uncertain area, cm²", frames, uncertain_areas, flagged_frames),
        _format_chart("Conflicting area, cm²", frames, conflicting_areas, flagged_frames),
        _format_chart("Body vertices in contact, %", frames, contact_percentages, flagged_frames),
        "<h2>Worst frames</h2><p>Each person is drawn alone, from their nearest partner and from behind. "
        "Pale surface is inferred, and red surface is suspect.</p>",
        *(_format_frame_section(result, records[k]) for k in ranking[:WORST_FRAME_COUNT]),
        _format_flag_table(records, result.world.unit),
    ]
    path.write_text("\n".join(parts), encoding="utf-8", errors="replace")
