"""What `--config` names: a preset, or a YAML file."""

from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

from hi4d_jax.config import Config
from hi4d_jax.errors import InputError
from hi4d_jax.io.yaml_files import read_yaml

# The wheel carries configs/ as presets/ inside the package. A checkout has it beside the package.
_PACKAGE = Path(__file__).parents[1]
PRESETS = _PACKAGE / "presets" if (_PACKAGE / "presets").is_dir() else _PACKAGE.parent / "configs"
PRESET_PATHS = {path.stem: path for path in sorted(PRESETS.glob("*.yaml"))}
SECTIONS = [setting.name for setting in fields(Config) if is_dataclass(setting.type)]


def read_config_file(name: str) -> dict[str, Any]:
    """Return the settings in the file `name` or, if there is no such file, in the preset of that name.

    Raises:
        InputError: There is neither, or the file is not a mapping that sets each setting once.
    """
    path = Path(name).expanduser()
    if (not path.exists() or path.is_dir()) and not (name in PRESET_PATHS and (path := PRESET_PATHS[name])):
        raise InputError(f"--config {name} is neither a file nor one of the presets {', '.join(PRESET_PATHS)}.")
    if not isinstance(settings := read_yaml(path) or {}, dict):
        raise InputError(f"{path} is not a mapping of settings. Write each as `name: value`.")
    for key, value in settings.items():
        section, _, setting = str(key).partition(".")
        if setting and section in settings:
            raise InputError(f"{path} sets {section} in two places. Merge them.")
        if key in SECTIONS and not isinstance(value, dict | None):
            raise InputError(f"{path}: {key} is a section. Put its settings under it, indented.")
    # Commenting out the last setting of a section leaves it null.
    return {str(key): value for key, value in settings.items() if key not in SECTIONS or value}
