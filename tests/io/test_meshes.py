"""Reading mesh files."""

import struct

import DracoPy
import numpy as np
import pytest
import trimesh

from hi4d_jax import InputError
from hi4d_jax.io.draco import parse_draco_counts
from hi4d_jax.io.meshes import read_mesh

# The third vertex is unused, and the last duplicates the first.
VERTICES = [[0, 0, 0], [1, 0, 0], [9, 9, 9], [1, 1, 0], [0, 1, 0], [0, 0, 0]]
VERTEX_LINES = "".join(f"v {x} {y} {z}\n" for x, y, z in VERTICES)
PLAIN_OBJ = VERTEX_LINES + "f 1 2 4\nf 1 4 5\n"


@pytest.mark.parametrize(
    "text",
    [
        PLAIN_OBJ,
        "\ufeff" + PLAIN_OBJ.replace("\n", "\r\n"),
        PLAIN_OBJ.replace(" ", "\t").replace("\n", "  # café\n\n  "),
        VERTEX_LINES.replace("\n", " 0.5 0.5 0.5\n") + "f 1 2 4 5",
        "mtllib gone.mtl\n"
        + VERTEX_LINES
        + "vt 0 0\nvn 0 0 1\nusemtl a\nf 1/1/1 2/1/1 4/1/1\ng b\nusemtl b\nf 1//1 4//1 5//1\n",
        VERTEX_LINES[:-8] + "f -5 -4 -2\n" + VERTEX_LINES[-8:] + "f -6 -3 \\\n-2\n",
        "# saved to D:\\takes\\\n" + PLAIN_OBJ,
        "mtllib D:\\takes\\\r\ng a\\ \n" + VERTEX_LINES + "# b\\\nf 1 2 4 # c\\\nf 1 4 \\ \n 5\n",
    ],
)
def test_read_mesh_preserves_obj_vertex_order(tmp_path, text):
    (tmp_path / "a.obj").write_bytes(text.encode())
    mesh = read_mesh(tmp_path / "a.obj")
    assert mesh.vertices.tolist() == VERTICES
    assert mesh.faces.tolist() == [[0, 1, 3], [0, 3, 4]]


@pytest.mark.parametrize("suffix", ["ply", "off"])
def test_read_mesh_preserves_ply_and_off_vertex_order(tmp_path, suffix):
    trimesh.Trimesh(VERTICES, [[0, 1, 3], [5, 3, 4]], process=False).export(tmp_path / f"a.{suffix}")
    assert read_mesh(tmp_path / f"a.{suffix}").vertices.tolist() == VERTICES


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.obj", ""),
        ("a.obj", VERTEX_LINES),
        ("a.obj", PLAIN_OBJ + "f 1 2"),
        ("a.obj", PLAIN_OBJ + "f 1 2 7"),
        ("a.obj", PLAIN_OBJ + "f 0 1 2"),
        ("a.obj", "v nan 0 0\n" + PLAIN_OBJ),
        ("a.obj", "v 0,5 0 0\n" + PLAIN_OBJ),
        ("a.obj", "v # lost\n" + PLAIN_OBJ),
        ("a.obj", "v\n" + PLAIN_OBJ),
        ("a.off", "OFF\n6 2 0\n" + VERTEX_LINES.replace("v ", "") + "3 0 1 3\n"),
        ("a.off", "OFF\n6 2 0\n" + VERTEX_LINES.replace("v ", "") + "3 0 1 3\n4 0 3 4"),
        ("a.drc", "DRACO"),
        ("a.ply", "ply\nformat"),
    ],
)
def test_read_mesh_names_corrupt_file(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name}.*Export it again"):
        read_mesh(tmp_path / name)


def encode_polygons(file_format, vertices, polygons, comment=b""):
    """Return an OFF file, or a PLY file in the encoding `file_format` with scalars around the index list."""
    vertex_lines = "".join(f"{x} {y} {z}\n" for x, y, z in vertices)
    face_lines = [" ".join(map(str, [len(polygon), *polygon])) for polygon in polygons]
    if file_format == "off":
        text = f"\nOFF\n{len(vertices)} {len(polygons)} 0\n{vertex_lines}" + "\n".join(face_lines)
        return b"# " + comment + text.encode()
    header = f"ply\nformat {file_format} 1.0\ncomment ".encode() + comment
    header += f"\nelement vertex {len(vertices)}\n".encode() + b"property float x\nproperty float y\nproperty float z\n"
    header += f"element face {len(polygons)}\nproperty uchar flags\nproperty list ushort int vertex_indices\n".encode()
    header += b"property short group\nend_header\n"
    if file_format == "ascii":
        return header + (vertex_lines + "".join(f"1 {line} 2\n" for line in face_lines)).encode()
    order = ">" if "big" in file_format else "<"
    records = (struct.pack(f"{order}BH{len(polygon)}ih", 1, len(polygon), *polygon, 2) for polygon in polygons)
    return header + np.array(vertices, order + "f4").tobytes() + b"".join(records)


POLYGON_FORMATS = ["ascii", "binary_little_endian", "binary_big_endian", "off"]


@pytest.mark.parametrize("file_format", POLYGON_FORMATS)
@pytest.mark.parametrize("sizes", [[3], [4], [3, 4], [3, 4, 5, 7]])
def test_read_mesh_triangulates_polygons_in_trimesh_order(tmp_path, file_format, sizes):
    """Stored face labels are indexed in that order."""
    rng = np.random.default_rng(0)
    vertices = rng.integers(-99, 99, (12, 3)) / 4
    polygons = [rng.permutation(12)[:size].tolist() for size in rng.choice(sizes, 20)]
    path = tmp_path / ("a.off" if file_format == "off" else "a.ply")
    path.write_bytes(encode_polygons(file_format, vertices, polygons, "Bühne end_header".encode("latin1")))
    mesh = read_mesh(path)
    np.testing.assert_array_equal(mesh.vertices, vertices)
    np.testing.assert_array_equal(mesh.faces, trimesh.geometry.triangulate_quads(polygons))


@pytest.mark.parametrize("file_format", POLYGON_FORMATS[:3])
def test_read_mesh_rejects_every_truncation_of_ply(tmp_path, file_format):
    data = encode_polygons(file_format, VERTICES, [[0, 1, 3], [0, 1, 3, 4], [0, 3, 4]])
    for length in range(len(data) - 1):
        (tmp_path / "a.ply").write_bytes(data[:length])
        with pytest.raises(InputError, match=r"a\.ply"):
            read_mesh(tmp_path / "a.ply")


@pytest.mark.parametrize("value", ["nan", "inf", "-1e38"])
@pytest.mark.parametrize("suffix", ["obj", "ply"])
def test_read_mesh_keeps_index_of_unused_non_finite_vertex(tmp_path, value, suffix):
    vertices = [*VERTICES[:2], [float(value)] * 3, *VERTICES[3:]]
    data = encode_polygons("binary_little_endian", vertices, [[0, 1, 3], [0, 3, 4]])
    (path := tmp_path / f"a.{suffix}").write_bytes(data if suffix == "ply" else PLAIN_OBJ.replace("9", value).encode())
    assert read_mesh(path).vertices.tolist() == [*VERTICES[:2], VERTICES[0], *VERTICES[3:]]


def test_read_mesh_accepts_latin1_name_in_stl(tmp_path):
    text = trimesh.creation.box().export(file_type="stl_ascii").replace("solid", "solid Bühne", 1)
    (tmp_path / "a.stl").write_bytes(text.encode("latin1"))
    assert read_mesh(tmp_path / "a.stl").volume == pytest.approx(1)


@pytest.mark.parametrize("options", [{}, {"preserve_order": True}, {"create_metadata": True}])
def test_read_mesh_decodes_draco(tmp_path, options):
    sphere = trimesh.creation.icosphere(2)
    data = DracoPy.encode(sphere.vertices, sphere.faces, quantization_bits=16, **options)
    (tmp_path / "a.drc").write_bytes(data)
    assert parse_draco_counts(data) == (len(sphere.vertices), len(sphere.faces))
    assert read_mesh(tmp_path / "a.drc").volume == pytest.approx(sphere.volume, rel=1e-3)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.obj", VERTEX_LINES.encode()),
        ("a.ply", encode_polygons("ascii", VERTICES, [])),
        ("a.off", encode_polygons("off", VERTICES, [])),
        ("a.drc", DracoPy.encode(np.array(VERTICES, float))),
    ],
    ids=["obj", "ply", "off", "drc"],
)
def test_read_mesh_identifies_point_cloud(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InputError, match="point cloud"):
        read_mesh(tmp_path / name)
