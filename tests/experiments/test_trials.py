import pytest

from experiments.trials import changed
from hi4d_jax import Config, InputError


def test_changed_replaces_settings_by_dotted_name():
    config = changed(Config(), {"weights.collision": "1e-3", "tracking.rounds": 5, "instances": "avatar"})
    assert (config.weights.collision, config.tracking.rounds, config.instances) == (0.001, 5, "avatar")


@pytest.mark.parametrize(
    ("name", "value"), [("weights.colision", 1), ("tracking.rounds", 1.5), ("weights.body", -1), ("seed.x", 1)]
)
def test_changed_names_an_invalid_setting(name, value):
    with pytest.raises(InputError, match=name):
        changed(Config(), {name: value})
