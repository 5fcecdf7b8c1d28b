"""The exceptions that the package raises deliberately."""

from importlib import import_module
from types import ModuleType


class InputError(Exception):
    """The input cannot be used. The message names the file or setting, and the remedy."""


class DamagedFrameError(InputError):
    """One scan cannot be used. A run skips it."""


class UnrecoverableRunError(InputError):
    """The run would fail again if it were resumed, so its checkpoint is discarded."""


class TrackingLostError(UnrecoverableRunError):
    """The avatars no longer fit the scans."""


def require_extra(module: str, extra: str) -> ModuleType:
    """Import `module`, which depends on the optional dependency group `extra`.

    Raises:
        InputError: The extra is not installed.
    """
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(f"This needs the extra `{extra}`. In a checkout, run: pip install '.[{extra}]'") from error
