"""The diffuse texture maps of an OBJ file's MTL libraries."""

import posixpath
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hi4d_jax.io.appearance import Appearance, TextureMap
from hi4d_jax.io.assets import resolve_asset_path
from hi4d_jax.io.mesh_limits import MAX_PART_COUNT, check_count, check_file_size
from hi4d_jax.io.obj import ObjDocument

_STATEMENT = re.compile(r"^[ \t]*(newmtl|map_Kd)[ \t]+(\S.*)", re.MULTILINE | re.IGNORECASE)
_OPTION = re.compile(
    r"-(?:(?:imfchan|type|colorspace)\s+\S+|(\w+)((?:\s+(?:[-+]?[.\d]+(?:e[-+]?\d+)?|on|off)(?=\s))+))\s+"
)
_COMMENT = re.compile(r"\s#(?!\d).*")  # "Material #25" is 3ds Max's default name


@dataclass(frozen=True)
class _DiffuseMap:
    texture_map: TextureMap
    scale: tuple[float, ...]
    offset: tuple[float, ...]


def _strip_comment(text: str) -> str:
    return _COMMENT.sub("", text).strip()


def _parse_diffuse_map(path: Path, arguments: str, subdirectory: str) -> _DiffuseMap:
    options, position = {}, 0
    while option := _OPTION.match(arguments, position):
        options[option[1]], position = (option[2] or "").split(), option.end()
    name = arguments[position:].strip()
    if "#" in name and not resolve_asset_path(path, name, subdirectory):
        name = _strip_comment(name)
    scale, offset = ((*map(float, options.get(key, [])), default, default)[:2] for key, default in (("s", 1), ("o", 0)))
    if options.get("clamp") == ["on"]:
        return _DiffuseMap(TextureMap(name, subdirectory, wrap_modes=("clamp", "clamp")), scale, offset)
    return _DiffuseMap(TextureMap(name, subdirectory), scale, offset)


def _split_library_names(path: Path, arguments: str) -> list[str]:
    """Split an `mtllib` statement. The format separates names by spaces, but exporters also write names with them."""
    if resolve_asset_path(path, arguments):
        return [arguments]
    names = [name.strip(' \t"') for name in re.split(r"(?<=\.mtl)\"?\s+", _strip_comment(arguments), flags=re.I)]
    return [name for name in names if name]


def _read_libraries(path: Path, document: ObjDocument) -> tuple[dict[str, tuple[str, str]], list[str]]:
    """Return each material's `map_Kd` arguments (or "") and library directory, and the missing libraries."""
    statements = dict.fromkeys(line.strip() for line in document.find_statements("mtllib"))
    check_count(path, len(statements), MAX_PART_COUNT, "material libraries")
    names = dict.fromkeys(name for line in statements for name in _split_library_names(path, line))
    check_count(path, len(names), MAX_PART_COUNT, "material libraries")
    libraries = {name: resolve_asset_path(path, name) for name in names}
    materials: dict[str, tuple[str, str]] = {}
    for library, name in {library: name for name, library in libraries.items() if library}.items():
        check_file_size(library)
        material, subdirectory = "", posixpath.dirname(name.replace("\\", "/"))
        for keyword, arguments in _STATEMENT.findall(library.read_text("utf-8-sig", "replace")):
            if keyword.lower() == "newmtl":
                materials.setdefault(material := arguments.strip(), ("", ""))
            else:
                materials[material] = arguments, subdirectory
    return materials, [name for name, library in libraries.items() if not library]


def read_obj_appearance(path: Path, document: ObjDocument) -> Appearance:
    """Read the vertex colours and texture references of the OBJ file at `path`.

    Raises:
        ValueError: Faces with texture coordinates use a material whose library is missing, or that is undefined.
    """
    materials, missing_libraries = _read_libraries(path, document)
    textured_names = [name for name, (arguments, _) in materials.items() if arguments]
    if not (textured_names or missing_libraries) or not (corners := document.parse_texture_corners()):
        return Appearance(document.parse_colors())
    uvs, material_indices, names = corners
    used_indices = np.unique(material_indices[np.isfinite(uvs).all((1, 2))])
    check_count(path, len(used_indices), MAX_PART_COUNT, "materials")
    folded_names = {_strip_comment(name).casefold(): name for name in materials}
    maps, map_indices = list[TextureMap](), np.full(len(uvs), -1)
    for index in used_indices:
        name = names[index] if names[index] in materials else folded_names.get(_strip_comment(names[index]).casefold())
        if name is None:
            if missing_libraries and (names[index] or len(used_indices) == 1):
                raise ValueError(f"{missing_libraries[0]} is not in or under {path.parent}")
            if len(textured_names) == 1 and (not names[index] or len(used_indices) == 1):
                name = textured_names[0]
            elif names[index] or len(used_indices) == 1:
                raise ValueError(f"no MTL file defines the material {names[index]!r} that its faces use")
        if name is not None and materials[name][0]:
            diffuse_map, is_used = _parse_diffuse_map(path, *materials[name]), material_indices == index
            uvs[is_used] = uvs[is_used] * diffuse_map.scale + diffuse_map.offset
            map_indices[is_used] = len(maps)
            maps.append(diffuse_map.texture_map)
    return Appearance(document.parse_colors(), uvs, maps, map_indices)
