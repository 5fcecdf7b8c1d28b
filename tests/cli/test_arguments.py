import inspect
import subprocess
import sys
from pathlib import Path

import pytest
import trimesh

import hi4d_jax
from hi4d_jax import Config, TrackingConfig, Weights, cli
from hi4d_jax.cli.parser import COMMANDS, parse_command_line
from hi4d_jax.cli.signatures import load_signature


@pytest.fixture(autouse=True)
def disable_user_cache(monkeypatch):
    monkeypatch.setattr(cli, "keep_compilations", lambda: None)


@pytest.fixture
def parse_config(monkeypatch):
    """A function from the arguments of `hi4d track` to its config."""

    def raise_config(seq, out, config, **_):
        raise StopIteration(config)

    def parse_arguments(*arguments):
        with pytest.raises(StopIteration) as raised:
            cli.main(["track", "seq", "--out", "out", *map(str, arguments)])
        return raised.value.value

    monkeypatch.setattr(hi4d_jax, "track", raise_config, raising=False)
    return parse_arguments


def test_arguments_override_the_file_which_overrides_defaults(parse_config, tmp_path):
    (tmp_path / "c.yaml").write_text("instances: avatar\nweights:\n  collision: 1e-3\n  body: 2\n")
    actual = parse_config("--config", tmp_path / "c.yaml", "--weights.body", "3", "--tracking.rounds", "5")
    assert actual == Config(
        instances="avatar", weights=Weights(collision=1e-3, body=3.0), tracking=TrackingConfig(rounds=5)
    )
    assert parse_config() == Config()


@pytest.mark.parametrize("path", sorted((Path(__file__).parents[2] / "configs").glob("*.yaml")))
def test_presets_load_and_change_something(parse_config, path):
    assert parse_config("--config", path) == parse_config("--config", path.stem) != Config()


def test_config_with_bom_and_crlf_is_read(parse_config, tmp_path):
    (tmp_path / "c.yaml").write_bytes("\ufeff# réglages\r\nweights:\r\n    body: 2\r\n    web: 1E-2  # m\r\n".encode())
    assert parse_config("--config", tmp_path / "c.yaml") == Config(weights=Weights(body=2.0, web=0.01))


@pytest.mark.parametrize(("text", "unit"), [("weights:\n#  web: 0\nunit: 1e-3\n", 0.001), ("# unit: 1\n", None)])
def test_settings_that_are_commented_out_leave_the_defaults(parse_config, tmp_path, text, unit):
    (tmp_path / "c.yaml").write_text(text)
    assert parse_config("--config", tmp_path / "c.yaml") == Config(unit=unit)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("weights: {body: 1}\nweights: {web: 0}", "weights in two places"),
        ("weights.body: 1\nweights: {web: 0}", "weights in two places"),
        ("weights:\n\tweb: 0", "line 2"),
        ("weights: {webs: 0}", "webs"),
        ("tracking:\n  shape_samples:\n", "tracking.shape_samples has no value"),
        ("weights: 3", "weights is a section"),
        ("- seed", "not a mapping"),
        ("[" * 5000, "nested too deeply"),
        ("a: &a [*a]", "nested too deeply"),
        ("a0: &a0 [1]\n" + "".join(f"a{k + 1}: &a{k + 1} [{f'*a{k}, ' * 9}]\n" for k in range(12)), "aliases"),
        (
            "a0: &a0 {x: 1}\n" + "".join(f"a{k + 1}: &a{k + 1} {{<<: [{f'*a{k}, ' * 9}]}}\n" for k in range(12)),
            "aliases",
        ),
    ],
    ids=lambda value: value[:30],
)
def test_ambiguous_config_is_refused_with_its_cause(tmp_path, capsys, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(SystemExit):
        sys.exit(cli.main(["track", "seq", "--out", "out", f"--config={tmp_path / 'c.yaml'}"]))
    assert message in capsys.readouterr().err


def test_the_stored_config_reproduces_the_run(parse_config, result, config):
    assert parse_config("--config", result[0] / "config.yaml") == config


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--weights.colision", "1"], "colision"),
        (["--weights.collision", "-1"], "weights.collision"),
        (["--people", "40"], "at most"),
        (["--tracking.vertices", "2000000000"], "tracking.vertices is 2000000000"),
        (["--solo_avatar.samples", "2000000000"], "solo_avatar.samples is 2000000000"),
        (["--tracking.rounds", "2000000000"], "tracking.rounds is 2000000000"),
        (["--cut_cell", "7"], "cut_cell is 7"),
        (["--weights.web", "19"], "weights.web is 19"),
        (["--weights.body", ".nan"], "weights.body is nan"),
        (["--config", "drafts"], "neither a file nor one of the presets"),
    ],
)
def test_a_bad_setting_is_named(capsys, arguments, message):
    with pytest.raises(SystemExit) as raised:
        sys.exit(cli.main(["track", "seq", "--out", "out", *arguments]))
    assert raised.value.code != 0
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "holds no meshes"),
        ("junk", "Cannot read"),
        (trimesh.creation.icosphere(2, 0.05).export(file_type="obj"), "found in"),
    ],
    ids=["empty", "unreadable", "no person"],
)
def test_bad_input_names_the_file_and_leaves_nothing(tmp_path, capsys, content, message):
    (seq := tmp_path / "seq").mkdir()
    if content:
        (seq / "f1.obj").write_text(content)
    assert cli.main(["track", str(seq), "--out", str(tmp_path / "out")]) == 1
    error = capsys.readouterr().err
    assert message in error and str(seq / "f1.obj" if content else seq) in error
    assert not (tmp_path / "out").exists()


def test_results_may_not_go_inside_the_scans(tmp_path, capsys):
    (tmp_path / "f1.obj").touch()
    assert cli.main(["track", str(tmp_path), "--out", str(tmp_path / "out")]) == 1
    assert "outside it" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["f1.obj"]
    assert cli.main(["track", "elsewhere", "--solo", str(tmp_path), "--out", str(tmp_path / "out")]) == 1
    assert "outside it" in capsys.readouterr().err


def test_help_does_not_import_jax():
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "hi4d_jax", "track", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "--weights.collision" in process.stdout
    assert "jaxlib" not in process.stderr


@pytest.mark.parametrize("name", COMMANDS)
def test_command_line_defaults_are_those_of_the_function(name):
    function = getattr(hi4d_jax, COMMANDS[name][1])
    parameters = inspect.signature(function).parameters
    assert list(inspect.signature(load_signature(*COMMANDS[name])).parameters) == list(parameters)
    required = [key for key, parameter in parameters.items() if parameter.default is parameter.empty]
    invocation = parse_command_line([*name.split(), *(f"--{k}=x" if k in ("out", "truth") else "x" for k in required)])
    defaults = {key: parameter.default for key, parameter in parameters.items() if key != "terms"}
    expected = defaults | {key: ["x"] if key == "folders" else "x" for key in required}
    assert invocation.function_name == function.__name__
    assert invocation.arguments == expected | ({"config": Config()} if "config" in parameters else {})


@pytest.mark.parametrize("text", ["007", "1e3", "true", "[a]", "a: b", "{x}", "take #2", "2024-01-05", "12:30", "no"])
def test_paths_stay_as_typed(text):
    arguments = parse_command_line(["track", text, "--out", text, "--pins", text]).arguments
    assert [str(arguments[key]) for key in ("seq", "out", "pins")] == 3 * [text]


def test_flags_and_lists_are_parsed():
    arguments = parse_command_line(
        ["keypoints", "k", "--out", "o", "--quiet", "--overwrite", "--views", "01", "2"]
    ).arguments
    assert (arguments["show_progress"], arguments["overwrite"], arguments["views"]) == (False, True, ["01", "2"])


@pytest.mark.parametrize(("text", "axis"), [("x", "x"), ("-y", "-y"), ("+Z", "z"), ("-X", "-x"), ("y", "y")])
def test_up_takes_a_signed_axis(parse_config, text, axis):
    assert parse_config("--up", text).up == axis
