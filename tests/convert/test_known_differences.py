"""Where llama.cpp and transformers part, and that the stated cause is the whole of it."""

import numpy as np
import pytest
from transformers.models.glm_moe_dsa import modeling_glm_moe_dsa

from tests.support import reference
from tests.support.cases import sampled

TOP_K = 16


@pytest.mark.parametrize("case", sampled(["5", "5.2", "5.3-flash"], lambda case: case != "5"))
def test_past_the_top_k_they_agree_with_as_many_indexer_heads_as_the_real_models(tmp_path, case):
    model = reference.saved(tmp_path, case, index_topk=TOP_K, index_n_heads=32)
    assert reference.error(tmp_path, model) < 1e-4
    dense = reference.random_model(case, index_n_heads=32)
    assert reference.error(tmp_path, dense) > 0.1


def test_with_few_indexer_heads_they_part_at_the_first_tied_score(tmp_path, monkeypatch):
    select, ties = modeling_glm_moe_dsa.select_indexer_tokens, {}

    def note_ties(scores, *arguments, **options):
        for position in range(TOP_K, reference.POSITIONS):
            ranked = scores[0, position, : position + 1].sort(descending=True).values
            if ranked[TOP_K - 1] == ranked[TOP_K]:
                ties[position] = float(ranked[TOP_K])
        return select(scores, *arguments, **options)

    monkeypatch.setattr(modeling_glm_moe_dsa, "select_indexer_tokens", note_ties)
    model = reference.saved(tmp_path, "5", index_topk=TOP_K, index_n_heads=4)
    expected = reference.logits(model, reference.tokens())
    errors = np.abs(reference.converted_logits(tmp_path) - expected).max(axis=1)
    assert set(ties.values()) == {0}  # every head's ReLU was off
    assert errors[: min(ties)].max() < 1e-3 < errors[min(ties) :].max()


@pytest.mark.parametrize("case", ["4.7-flash", "5"])
def test_transformers_ignores_the_configs_epsilon_in_the_two_latent_norms(tmp_path, case):
    model = reference.saved(tmp_path, case, rms_norm_eps=3e-3)
    assert reference.error(tmp_path, model) > 1e-3
    for name, module in model.named_modules():
        if name.endswith("_a_layernorm"):
            module.variance_epsilon = 3e-3
    assert reference.error(tmp_path, model) < 1e-5
