"""Parameter paths are the keys of stored avatars. The expected values are those that release 0.5.0 wrote."""

import jax
import jax.numpy as jnp
import pytest
from flax.traverse_util import flatten_dict

from hi4d_jax.avatar import fields, snarf
from hi4d_jax.avatar.fields import ShapeField, SkinningField, Volume
from hi4d_jax.avatar.snarf import DeepShapeField, DeepSkinningField
from hi4d_jax.geometry.grid import Grid


def list_layer_paths(prefix, layer_count, *names):
    return {f"{prefix}_{layer}/{name}" for layer in range(layer_count) for name in names}


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        (
            ShapeField,
            {"pose_encoder"}
            | list_layer_paths("FeatureGrid", 3, "features")
            | list_layer_paths("Dense", 3, "kernel", "bias"),
        ),
        (SkinningField, {"FeatureGrid_0/features"}),
        (DeepShapeField, list_layer_paths("NormedDense", 9, "direction", "length", "bias")),
        (DeepSkinningField, list_layer_paths("NormedDense", 5, "direction", "length", "bias")),
    ],
)
def test_parameter_paths_match_the_stored_format_after_a_class_rename(field, expected, monkeypatch):
    for module, name in ((fields, "FeatureGrid"), (snarf, "NormedDense")):
        monkeypatch.setattr(module, name, type("Renamed", (getattr(module, name),), {}))
    volume = Volume(Grid(jnp.zeros(3), jnp.ones(()), (2, 2, 2)), jnp.ones((8, 2)))
    pose_args = (jnp.ones(2), jnp.zeros((2, 3))) if field in (ShapeField, DeepShapeField) else ()
    variables = jax.eval_shape(field((-1, 0)).init, jax.random.key(0), volume, jnp.zeros(3), *pose_args)
    assert set(flatten_dict(variables["params"], sep="/")) == expected
