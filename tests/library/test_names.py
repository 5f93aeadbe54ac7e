from pathlib import Path

import pytest

from glmtool.library.hub_gguf import choose_gguf
from glmtool.library.names import HubName, parse_name
from glmtool.report import NotFoundError, OptionError

SITE = "https://huggingface.co"


@pytest.mark.parametrize(
    ("text", "revision", "path", "label"),
    [
        ("o/X-4.5", None, "", ""),
        ("o/X-4.5:Q4_K_M", None, "", "Q4_K_M"),
        ("o/X-4.5:UD/m.gguf", None, "", "UD/m.gguf"),
        ("hf.co/o/X-4.5:Q4_K_M", None, "", "Q4_K_M"),
        ("HF.co/o/X-4.5", None, "", ""),
        (f"{SITE}/o/X-4.5:q8_0", None, "", "q8_0"),
        (f"{SITE}/o/X-4.5.git", None, "", ""),
        (f"{SITE}/o/X-4.5/?library=transformers#top", None, "", ""),
        (f"{SITE}/o/X-4.5/commit/abc", "abc", "", ""),
        (f"{SITE}/o/X-4.5/tree/refs%2Fpr%2F3/", "refs/pr/3", "", ""),
        (f"{SITE}/o/X-4.5/tree/main/Q8_0", "main", "Q8_0/", ""),
        (f"{SITE}/o/X-4.5/blob/refs/pr/3/a%20b.gguf", "refs/pr/3", "a b.gguf", ""),
        (f"{SITE}/o/X-4.5/resolve/v2/UD/m.gguf?download=true", "v2", "UD/m.gguf", ""),
        ("hf://o/X-4.5/", None, "", ""),
        ("hf://models/o/X-4.5", None, "", ""),
        ("hf://o/X-4.5:Q8_0", None, "", "Q8_0"),
        ("hf://o/X-4.5@release/v1.0", "release/v1.0", "", ""),
        ("hf://o/X-4.5@v2:Q8_0", "v2", "", "Q8_0"),
        ("hf://o/X-4.5@v2:UD/m.gguf", "v2", "", "UD/m.gguf"),
        ("hf://models/o/X-4.5@refs/pr/3/UD/m.gguf", "refs/pr/3", "UD/m.gguf", ""),
    ],
)
def test_spellings_of_a_name_on_the_hub(text, revision, path, label):
    assert parse_name(text, None) == HubName("o/X-4.5", revision, path, label)
    assert parse_name(text, "chosen").revision == "chosen"


@pytest.mark.parametrize(
    "name", ["m", "out/m.GGUF", "out/f16.logits", "./o/X", "a/b/c", "/o/X", Path("o/X"), "is/here"]
)
def test_names_that_are_paths(name):
    Path("is/here").mkdir(parents=True)
    assert parse_name(name, None) == Path(name)


@pytest.mark.parametrize(
    "link", ["hf://o", "hf://datasets/o/X", f"{SITE}/spaces/o/X", f"{SITE}/o/X/discussions/1"]
)
def test_a_link_to_something_else(link):
    with pytest.raises(OptionError):
        parse_name(link, None)


SHARDS = [f"UD/m-UD-Q2_K_XL-0000{n}-of-00002.gguf" for n in (1, 2)]
FILES = ["m-F16.gguf", "m-BF16.gguf", "m.Q4_0.gguf", "m-IQ4_NL.gguf", "n-IQ4_NL.gguf", *SHARDS]


@pytest.mark.parametrize(
    ("label", "chosen"),
    [("f16", FILES[:1]), ("Q4_0", FILES[2:3]), ("Q2_K_XL", SHARDS), ("n-IQ4_NL.gguf", FILES[4:5])],
)
def test_which_files_a_label_names(label, chosen):
    rivals = ["m-imatrix-F16.gguf", "m.Q4_0-00001-of-00002.gguf", "m.Q4_0-00002-of-00002.gguf"]
    assert choose_gguf(FILES + rivals, label, "o/X") == chosen


@pytest.mark.parametrize(
    ("files", "label", "cause"),
    [(FILES, "IQ4_NL", "IQ4_NL"), (FILES, "Q2_K", "Q2_K"), (FILES[3:], "", "o/X")],
)
def test_a_name_that_fits_no_one_model(files, label, cause):
    with pytest.raises(NotFoundError, match=cause):
        choose_gguf(files, label, "o/X")


@pytest.mark.parametrize(
    "files",
    [
        ["odd.gguf"],
        ["m-Q4_K_M.gguf", "m-Q8_0.gguf", "m-UD-Q4_K_M.gguf", "m-BF16.gguf"],
        ["m-Q8_0.gguf", "m-Q4_0.gguf"],
        ["m-UD-Q4_K_XL.gguf", "m-BF16.gguf", "m-UD-IQ1_S.gguf"],
        ["m-imatrix-Q3_K_S.gguf"],
        ["m-MTP-Q3_K_S.gguf"],
    ],
)
def test_the_default_model(files):
    assert choose_gguf(files, "", "o/X") == files[:1]


@pytest.mark.parametrize(
    "file",
    [
        *("mmproj-Q8_0.gguf", "m.mmproj-Q8_0.gguf", "imatrix-m-Q8_0.gguf", "imatrix_unsloth.gguf"),
        *("m.imatrix.gguf", "mtp-m-Q8_0.gguf", "MTP/m-Q8_0.gguf", "m-mtp-Q8_0.gguf"),
        *("dflash-m-Q8_0.gguf", "m-DFlash-Q8_0.gguf", "eagle3-m-Q8_0.gguf", "dspark-m-Q8_0.gguf"),
    ],
)
def test_a_projector_matrix_or_draft_is_never_the_model(file):
    model = "a-model-with-a-long-name-Q8_0.gguf"
    for label in ("", "Q8_0"):
        assert choose_gguf([file, model], label, "o/X") == [model]
        with pytest.raises(NotFoundError):
            choose_gguf([file], label, "o/X")
