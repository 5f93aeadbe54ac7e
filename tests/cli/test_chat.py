import json

import pytest

from tests.support import dialects, real, scripted
from tests.support.conversations import result
from tests.support.files import write_json

ASSISTANT = ("<|assistant|>",)
HELLO = {ASSISTANT: ("\n", "你", "好", "<|user|>")}


def test_one_answer_goes_to_stdout_alone(script, glmtool):
    run = glmtool("chat", script(HELLO), "-p", "Hi", env={"LC_ALL": "C"})
    assert (run.returncode, run.stdout) == (0, "你好\n")
    assert run.stderr.startswith("Running all layers on ")


def test_piped_input_is_the_prompt(script, glmtool):
    path = script({("\n", "Paris", "<|assistant|>"): ("123", "<|user|>")})
    assert glmtool("chat", path, "-n", 5, stdin="Paris\n").stdout == "123\n"


@pytest.mark.parametrize("has_template", [True, False])
def test_llama_cpps_own_command_line_on_a_real_vocabulary(tmp_path, glmtool, has_template):
    prefix, assistant, newline, hello, greeting = (
        [151331, 151333],
        151337,
        198,
        9703,
        [109377, 99475],
    )
    scripts = [([assistant], [newline, hello, 151336]), (prefix + greeting, [0, 151329])]
    folder = real.glm4_ranks(scripted.checkpoint(tmp_path / "glm", scripts, vocab_size=151552))
    if has_template:
        real.copy(folder, "glm-4-9b-chat/chat_template.jinja")
    path = glmtool("convert", folder).stdout.strip()
    run = glmtool("chat", "-m", path, "-ngl", 200000, "-p", "你好啊")
    assert (run.returncode, run.stdout) == (0, "Hello\n" if has_template else "!\n")
    assert ("has no chat template" in run.stderr) != has_template


def test_a_folder_is_converted_once(script, glmtool):
    script(HELLO)
    first, second = (glmtool("chat", "scripted", "-p", "Hi") for _ in range(2))
    assert first.stdout == second.stdout == "你好\n"
    assert "Converting" in first.stderr
    assert "Converting" not in second.stderr


def test_system_and_template_file(script, glmtool, tmp_path):
    path = script({("Paris", "Hello", "<sop>"): ("123", "<|user|>")})
    template = "{% for m in messages %}\r\n{{ m.content }}{% endfor %}<sop>\r\n"
    (tmp_path / "t.jinja").write_text(template, "utf-8-sig")
    options = ["--system", "Paris", "--chat-template-file", "t.jinja", "-n", 5]
    assert glmtool("chat", path, "-p", "Hello", *options).stdout == "123\n"


def test_a_reply_cannot_drive_the_terminal(script, glmtool):
    path = script({ASSISTANT: ("\x1b", "[", "2", "J", "[", "b", "]", "\x07", "<|user|>")})
    assert glmtool("chat", path, "-p", "Hi").stdout == "\\x1b[2J[b]\\x07\n"


def test_a_reply_that_fills_the_context_says_so(script, glmtool):
    run = glmtool("chat", script({ASSISTANT: ("a",), ("a",): ("a",)}), "-p", "Hi", "-c", 10)
    assert (run.returncode, run.stdout) == (0, "aaa\n")
    assert "The context of 10 tokens is full" in run.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("-p Hi", "Name one model"),
        ("missing.gguf -p Hi", "Cannot read missing.gguf: No such file"),
        ("scripted/config.json -p Hi", "is not a GGUF"),
        ("scripted.gguf", "There is no prompt"),
        ("scripted.gguf -p Hi -c 4", "prompt is too long"),
        ("scripted.gguf -p Hi --temp nan", "temperature must be between"),
        ("scripted.gguf -p Hi -t 0", "threads must be between"),
        ("scripted.gguf -p Hi --chat-template-file missing", "Cannot read missing"),
    ],
)
def test_errors(script, glmtool, arguments, cause):
    script(HELLO)
    run = glmtool("chat", *arguments.split())
    assert (run.returncode, run.stdout) == (2, "")
    assert cause in run.stderr
    assert "Traceback" not in run.stderr


@pytest.fixture
def caller(tmp_path):
    """It calls a tool, and answers once it has read the result."""
    own = dialects.DIALECTS["own"]
    write_json(tmp_path / "tools.json", [dialects.WEATHER])
    then = {"y¦<|assistant|>¦<think>": own.answering}
    return dialects.speaker(tmp_path / "speaker", own, own.calling, then)


def test_a_shell_script_can_run_a_tool_loop(caller, glmtool):
    first = json.loads(
        glmtool("chat", caller, "--tools", "tools.json", "--json", "-p", "Hi").stdout
    )
    (call,) = first["message"]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == dialects.ARGUMENTS
    assert (first["finish_reason"], first["usage"]["reasoning_tokens"]) == ("tool_calls", 2)
    history = [{"role": "user", "content": "Hi"}, first["message"], result(call["id"], "Dry")]
    lines = "\n".join(map(json.dumps, history))
    second = glmtool(
        "chat", caller, "--tools", "tools.json", "--json", "--messages", "-", stdin=lines
    )
    expected = {"role": "assistant", "content": "Sunny", "reasoning_content": "Hm so"}
    assert json.loads(second.stdout)["message"] == expected


def test_in_a_pipe_the_thought_goes_to_stderr_and_a_call_is_a_line_of_json(caller, glmtool):
    run = glmtool("chat", caller, "--tools", "tools.json", "-p", "Hi")
    assert json.loads(run.stdout) == {"name": "weather", "arguments": dialects.ARGUMENTS}
    assert "Hm so" in run.stderr
    hidden = glmtool("chat", caller, "--hide-reasoning", "-p", "Why")
    assert (hidden.stdout, "Hm so" in hidden.stderr) == ("Sunny\n", False)


def test_a_budget_and_a_schema(caller, glmtool, tmp_path):
    write_json(tmp_path / "schema.json", {"const": True})
    options = ["--schema", "schema.json", "--thinking-budget", 1, "--json"]
    message = json.loads(glmtool("chat", caller, "-p", "Hi", *options).stdout)["message"]
    assert (message["reasoning_content"], message["content"].strip()) == ("Hm", "true")


@pytest.mark.parametrize(
    ("option", "content", "cause"),
    [
        ("--tools", '[{"name": 1}]', "given.json: tools[0] cannot be used"),
        ("--messages", '[{"role": "user"},]', "given.json is not valid JSON"),
        ("--messages", '{"role": "user", "content": ""}\n{', "Line 2 of given.json"),
        ("--schema", "[]", "must hold a JSON Schema"),
    ],
)
def test_a_bad_file_is_refused_before_the_model_loads(glmtool, tmp_path, option, content, cause):
    (tmp_path / "given.json").write_text(content)
    run = glmtool("chat", "missing.gguf", "-p", "Hi", option, "given.json")
    assert (run.returncode, cause in run.stderr) == (2, True)
