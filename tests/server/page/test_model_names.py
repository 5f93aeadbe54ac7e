"""A conversation's model has one name on the page, and may have another in the terminal."""

from glmtool.convert import cached_conversion
from tests.support.clients import HTTP
from tests.support.hub import as_the_hub


def names(client, **asked):
    return HTTP.post(str(client.base_url.join("/page/model")), json=asked).json()


def test_a_file_is_found_by_its_alias_its_path_or_its_name(serving, models):
    client = serving([models.sun, models.rain], alias=["bright"])
    sun = {"name": "bright", "terminal_name": str(models.sun)}
    assert names(client, name="bright") == names(client, name=str(models.sun)) == sun
    assert names(client, name="a-table", path=str(models.sun.resolve())) == sun
    assert names(client, name="/another/machine/sun.gguf") == sun
    assert names(client, name="gone") == names(client, name="") == {}
    assert "error" in names(client, name=7)


def test_a_configured_model_goes_by_its_table(serving, models, tmp_path, monkeypatch):
    (config := tmp_path / "config.toml").write_text(f'[models.dry]\nmodel = "{models.sun}"\n')
    with as_the_hub(monkeypatch, tmp_path / "home"):
        client, dry = serving([], config=config), {"name": "dry", "terminal_name": "dry"}
        assert names(client, name="dry") == names(client, name=str(models.sun)) == dry


def test_a_model_of_the_library_goes_by_its_whole_name(serving, models, tmp_path, monkeypatch):
    with as_the_hub(monkeypatch, tmp_path / "home"):
        cached_conversion(models.sun.with_suffix(""))
        assert names(serving([]), name="sun") == {"name": "sun:F16", "terminal_name": "sun:F16"}
