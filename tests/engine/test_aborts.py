"""A file on which llama.cpp would abort is refused before it is loaded."""

import pytest

from tests.support.cases import only_first

CHAT, SERVE = ["chat", "-p", "a"], ["serve", "--port", "0"]


@pytest.mark.parametrize(
    ("verb", "change"),
    only_first(
        2,
        [
            (
                CHAT,
                "chatglm.rope.dimension_count=64",
            ),  # above the head size: aborts the first batch
            (SERVE, "chatglm.expert_used_count=uint32:2"),  # aborts the load
            (SERVE, "chatglm.rope.dimension_count=64"),
            (CHAT, "chatglm.attention.layer_norm_rms_epsilon=-1"),
        ],
    ),
)
def test_chat_and_serve_exit_2(tiny, tmp_path, glmtool, verb, change):
    path = tmp_path / "bad.gguf"
    assert glmtool("edit", tiny.path, "--set", change, "-o", path).returncode == 0
    run = glmtool(*verb, path)
    assert (run.returncode, "llama.cpp cannot" in run.stderr) == (2, True), run.stderr
    assert "Traceback" not in run.stderr
