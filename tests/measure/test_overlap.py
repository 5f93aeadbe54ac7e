"""A calibration text is known again under another name, and cut at another offset."""

from pathlib import Path

import numpy as np
import pytest

from glmtool.convert import convert, quantize
from glmtool.measure.builtin_text import held_out_chunks
from glmtool.measure.corpus import text_chunks
from glmtool.measure.overlap import overlaps, sketch_keys, was_calibrated_on
from glmtool.measure.sample_text import TEXT
from glmtool.model.model_file import open_whole_model
from glmtool.options.measure import TextOptions
from glmtool.release import imatrix
from glmtool.storage.gguf.header import stand_in
from glmtool.storage.gguf.reader import read_header

TOKENS = np.random.default_rng(0).integers(0, 150_000, 200_000)


def cut(start, count, size=512):
    return TOKENS[start : start + count * size].reshape(count, size)


@pytest.mark.parametrize(
    ("calibrated", "measured", "expected"),
    [
        (cut(0, 2), cut(0, 2), True),
        (cut(0, 20), cut(77, 4), True),
        (cut(0, 20), cut(301, 30, 128), True),
        (cut(0, 200), cut(50_001, 4), True),
        (cut(9_000, 4), cut(0, 300), True),
        (cut(0, 20), cut(20 * 512, 20), False),
        (cut(0, 20), cut(19 * 512, 20), False),
        (cut(0, 200), cut(200 * 512, 4), False),
    ],
)
def test_overlap(calibrated, measured, expected):
    with stand_in(sketch_keys("gptq", calibrated), []) as path:
        assert was_calibrated_on(read_header(path), measured) == expected
        assert path.stat().st_size < 4300
    assert overlaps(calibrated, measured) == expected


def test_a_gguf_knows_the_texts_of_its_merged_imatrix_until_it_is_rounded_again(checkpoint):
    Path("text.txt").write_text(TEXT)
    Path("renamed.txt").write_text(TEXT[100:])
    whole = convert(checkpoint).files[0].path
    imatrix(whole, "a.gguf", text="text.txt", chunks=2, threads=1)
    merged = imatrix(whole, "b.gguf", text="text.txt", from_chunk=6, chunks=1, merge="a.gguf").path
    made = quantize(whole, "q.gguf", outtype="q5_0", imatrix=merged).files[0].path
    again = quantize(made, "r.gguf", outtype="q4_0", allow_requantize=True).files[0].path
    file = open_whole_model(whole)
    same = text_chunks(file, TextOptions(text=Path("renamed.txt"), chunks=2))
    found = [was_calibrated_on(read_header(path), same) for path in (merged, made, again, whole)]
    assert found == [True, True, False, False]
    assert not was_calibrated_on(read_header(made), held_out_chunks(file, 2)["prose"])
