from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from glmtool.chat import Hardware
from tests.support.overflow import POISON, overflowing

PROMPTS = ["One", "Two " * 40, "Three " * 150]


@pytest.mark.parametrize("flash_attention", [None, False])
def test_a_prompt_that_overflows_the_cache_fails_alone(serving, tmp_path, flash_attention):
    hardware = Hardware(flash_attention=flash_attention)
    client = serving(overflowing(tmp_path), parallel=4, hardware=hardware)

    def ask(text):
        messages = [{"role": "user", "content": text}]
        try:
            reply = client.chat.completions.create(
                model="m", messages=messages, temperature=0, max_tokens=6
            )
        except openai.InternalServerError as error:
            return error
        return reply.choices[0].message

    before = list(map(ask, PROMPTS))
    with ThreadPoolExecutor(4) as pool:
        failure, *during = pool.map(ask, [f"{POISON} {'and ' * 200}", *PROMPTS])
    assert isinstance(failure, openai.InternalServerError) and "NaN" in failure.message
    assert before == during == list(map(ask, PROMPTS))
    assert len(set(map(str, before))) > 1
