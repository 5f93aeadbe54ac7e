"""What `launch` and the page learn from a running server."""

import shutil

import pytest

from glmtool.agents.client import served_model, server_url
from glmtool.agents.settings import AGENTS
from glmtool.report import GlmtoolError, NotFoundError
from tests.support import agents, hub
from tests.support.clients import HTTP, served


def code_of(*arguments):
    with pytest.raises(GlmtoolError) as raised:
        served_model(*arguments)
    return raised.value.code


def test_a_model_is_loaded_to_learn_its_context(speaker, reporter):
    paths = [shutil.copy(speaker.path, name) for name in ("one.gguf", "two #2.gguf")]
    with served(paths, reporter, context=512, api_key="secret") as client:
        url = server_url(str(client.base_url))
        refused = [("one", None), (None, "secret"), ("three", "secret")]
        codes = [code_of(url, name, key, reporter) for name, key in refused]
        assert codes == ["bad-option", "bad-option", "not-found"]
        model = served_model(url, "TWO #2.gguf", "secret", reporter)
        assert (model.name, model.context) == ("two #2", 512)
        assert served_model(url, "two #2", "secret", reporter) == model
        assert served_model(url, None, "secret", reporter) == model

        on_page, wrong = (
            HTTP.post(f"{url}/page/agents", json=body, headers=client.auth_headers)
            for body in (vars(model), {"url": url, "name": 1})
        )
    snippets = [each["snippet"] for each in on_page.json()["agents"]]
    assert snippets == [agent.snippet(model) for agent in AGENTS.values()]
    assert wrong.status_code == 400


def test_a_name_that_the_only_model_does_not_have_is_refused(speaker, reporter):
    with served(shutil.copy(speaker.path, "m.gguf"), reporter, context=512) as client:
        url = server_url(str(client.base_url))
        for name in (None, "M.gguf"):
            assert served_model(url, name, None, reporter).name == "m"
        with pytest.raises(NotFoundError):
            served_model(url, "other", None, reporter)


def test_another_program_at_the_address_is_an_error(reporter):
    with hub.serving(agents.Decoy) as decoy:
        assert code_of(decoy.url, None, None, reporter) == "failed"
