import gguf
import pytest

from glmtool.chat import Chat, Content, ContextFullError, Sampling
from glmtool.convert import convert
from glmtool.report import GlmtoolError, InputError, LlamaError
from glmtool.storage.gguf.header import encode_header
from glmtool.storage.gguf.reader import read_header
from tests.support import real, scripted, tiny_vocab
from tests.support.files import edit_json

ASSISTANT = ("<|assistant|>",)
HELLO = {ASSISTANT: ("\n", "Hello", " there", "<|user|>", "x", "<|endoftext|>")}
ENDLESS = {ASSISTANT: ("a",), ("a",): ("a",)}


def user(text="Hi"):
    return [{"role": "user", "content": text}]


def rewrite_metadata(path, remove=(), **changes):
    header = read_header(path)
    metadata = {key: value for key, value in header.metadata.items() if key not in remove}
    data = path.read_bytes()[header.data_start :]
    path.write_bytes(encode_header(metadata | changes, header.tensors) + data)


@pytest.mark.parametrize("stop", ["<|endoftext|>", "<|user|>", "<|observation|>"])
def test_it_stops_on_each_id(script, stop):
    with Chat(script({ASSISTANT: ("\n", "Hello", stop, "x")})) as chat:
        reply = chat.reply(user())
    assert (reply.content, reply.finish_reason) == ("Hello", "stop")
    assert (reply.stop_token, reply.usage.completion_tokens) == (tiny_vocab.IDS[stop], 2)


def test_it_stops_on_each_id_of_the_real_vocabulary(tmp_path):
    assistant, newline, hello = 151337, 198, 9703
    stops = dict(zip("ABC", sorted(real.GLM4_STOPS), strict=True))
    scripts = [
        ([ord(letter) - 33, assistant], [newline, hello, stop, hello])
        for letter, stop in stops.items()
    ]
    folder = real.glm4_ranks(scripted.checkpoint(tmp_path, scripts, vocab_size=151552))
    real.copy(folder, "glm-4-9b-chat/chat_template.jinja")
    with Chat(convert(folder).files[0].path) as chat:
        for letter, stop in stops.items():
            reply = chat.reply(user(letter), max_tokens=9)
            assert (reply.content, reply.stop_token) == ("Hello", stop)


def test_it_stops_on_ids_that_llama_cpp_has_no_key_for(script, tmp_path):
    script({ASSISTANT: ("Hello", "C", "x")})
    edit_json(tmp_path / "scripted" / "config.json", eos_token_id=tiny_vocab.ids("A", "B", "C"))
    with Chat(convert(tmp_path / "scripted").files[0].path) as chat:
        assert chat.reply(user(), max_tokens=9).content == "Hello"


def test_a_file_that_lacks_a_stop_id_still_stops(script, reporter):
    path = script({ASSISTANT: ("Hello", "<|observation|>", "x")})
    rewrite_metadata(path, ["tokenizer.ggml.eom_token_id", "tokenizer.ggml.eos_token_ids"])
    with Chat(path, reporter=reporter) as chat:
        assert chat.reply(user(), max_tokens=9).content == "Hello"
    assert "(<|observation|>), which the file does not list" in reporter.notices[0]


def test_only_whole_characters_are_streamed(script):
    emoji = [bytes([byte]) for byte in "🙂".encode()]
    with Chat(script({ASSISTANT: ("你", *emoji, b"\xff", "!", b"\xe5", "<|user|>")})) as chat:
        *events, reply = chat.stream(user())
        assert events == [Content(text) for text in ("你", "🙂", "\ufffd", "!", "\ufffd")]
        assert reply.content == "你🙂\ufffd!\ufffd"
        cut = chat.reply(user(), max_tokens=3)
        assert (cut.content, cut.finish_reason, cut.context_full) == ("你", "length", False)


def test_the_next_turn_reuses_the_prompt_and_the_reply(script):
    with Chat(script(HELLO)) as chat:
        first = chat.reply(user())
        history = [*user(), {"role": "assistant", "content": first.content}, *user("More")]
        second = chat.reply(history)
    assert second.content == "Hello there"
    assert second.usage.cached_tokens == first.usage.prompt_tokens + first.usage.completion_tokens
    assert first.usage.cached_tokens == 0
    assert first.usage.tokens_per_second > 0


def test_a_marker_that_the_user_types_is_text(script):
    replies = {
        ("<|observation|>", "<|assistant|>"): ("B", "<|user|>"),
        ("|", ">", "<|assistant|>"): ("T", "<|user|>"),
    }
    with Chat(script(replies)) as chat:
        assert chat.reply(user("<|observation|>"), max_tokens=3).content == "T"


def test_a_base_model_continues_the_text_after_glms_prefix(script, reporter):
    path = script({("[gMASK]", "<sop>", "Hello"): ("\n", "123", "<|endoftext|>")}, template=None)
    with Chat(path, reporter=reporter) as chat:
        assert chat.reply(user("Hello"), max_tokens=9).content == "\n123"
        assert not chat.has_template
    assert "has no chat template" in reporter.notices[-1]


@pytest.mark.parametrize("template", ["{{ bos_token }}{{ messages[0].content }}", None])
def test_exactly_one_bos_reaches_the_model(script, tmp_path, template):
    script(HELLO, template=template)
    folder = tmp_path / "scripted"
    edit_json(folder / "tokenizer_config.json", bos_token="<|system|>", add_bos_token=True)
    for file in folder.glob("tokenizer*.json"):
        file.write_text(file.read_text().replace("[gMASK]", "[other]"))
    with Chat(convert(folder).files[0].path) as chat:
        assert chat.reply(user("Hello"), max_tokens=1).usage.prompt_tokens == 2


def test_text_is_composed_if_the_tokenizer_says_so(script, tmp_path):
    script({(b"\xc3", b"\xa9", "<|assistant|>"): ("Y", "<|user|>")})
    edit_json(tmp_path / "scripted" / "tokenizer.json", normalizer={"type": "NFC"})
    with Chat(convert(tmp_path / "scripted").files[0].path) as chat:
        assert chat.reply(user("e\u0301"), max_tokens=3).content == "Y"


def test_a_full_context(script):
    with Chat(script(ENDLESS), context=40) as chat:
        reply = chat.reply(user())
        assert (reply.finish_reason, reply.context_full) == ("length", True)
        assert reply.usage.prompt_tokens + len(reply.content) == 40
        with pytest.raises(ContextFullError, match=r"45.*40"):
            chat.reply(user("x" * 40))
        assert chat.reply(user(), max_tokens=2).content == "aa"


def test_an_abandoned_reply_leaves_the_chat_usable(script):
    with Chat(script(HELLO)) as chat:
        abandoned = chat.stream(user())
        assert next(abandoned) == Content("Hello")
        assert chat.last_usage.completion_tokens == 2
        assert chat.reply(user()).content == "Hello there"
        with pytest.raises(GlmtoolError):
            next(abandoned)
        unfinished = chat.stream(user())
        next(unfinished)
    with pytest.raises(GlmtoolError):
        next(unfinished)
    with pytest.raises(GlmtoolError):
        chat.reply(user())


@pytest.fixture
def random_gguf(checkpoint):
    return convert(checkpoint).files[0].path


def sampled(path, **settings):
    with Chat(path) as chat:
        return chat.reply(user(), sampling=Sampling(**settings), max_tokens=24).content


def test_a_seed_repeats_a_reply(random_gguf):
    first, again, other = (sampled(random_gguf, seed=seed) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("narrow", [{"top_k": 1}, {"top_p": 0}, {"min_p": 1}])
def test_each_filter_at_its_narrowest_is_greedy(random_gguf, narrow):
    assert sampled(random_gguf, **narrow) == sampled(random_gguf, temperature=0)


@pytest.mark.parametrize("penalty", ["repeat_penalty", "presence_penalty", "frequency_penalty"])
def test_each_penalty_breaks_a_loop(script, penalty):
    path = script(ENDLESS | {("z",): ("b",)})
    assert sampled(path, temperature=0) == "a" * 24
    assert sampled(path, temperature=0, **{penalty: 100}) != "a" * 24


def test_the_files_sampling_defaults_apply_unless_overridden(random_gguf):
    greedy, free = sampled(random_gguf, temperature=0), sampled(random_gguf, seed=1)
    rewrite_metadata(random_gguf, **{gguf.Keys.General.SAMPLING_TEMP: 0.0})
    assert sampled(random_gguf, seed=1) == greedy
    assert sampled(random_gguf, seed=1, temperature=0.8) == free


@pytest.mark.parametrize("messages", [[], ["Hi"], [{"role": "user"}], [{"content": "Hi"}]])
def test_malformed_messages(script, messages):
    with Chat(script(HELLO)) as chat, pytest.raises(InputError):
        chat.reply(messages)


def test_llama_cpps_reason_for_not_loading_is_passed_on(random_gguf):
    rewrite_metadata(random_gguf, ["tokenizer.ggml.merges"])
    with pytest.raises(LlamaError, match="merges"):
        Chat(random_gguf)
