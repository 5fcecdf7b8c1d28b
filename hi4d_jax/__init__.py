"""Split fused 4D scans into people."""

import os

import lazy_loader

__version__ = "0.7.0"
# __init__.pyi lists the public names. Each is imported on first use, so that `hi4d --help` does not import JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# JAX would otherwise reserve three quarters of a GPU's memory when it first uses the device.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
