import pytest

from glmtool.convert.write import stream
from tests.support.files import edit_json


@pytest.fixture
def small_chunks(monkeypatch):
    """Chunks that end inside heads, experts and FP8 blocks, as they may in a large model."""
    monkeypatch.setattr(stream, "CHUNK_WEIGHTS", 64 * 27)


@pytest.fixture
def train(tmp_path):
    """Saves a base in base/ and a random adapter on it in adapter/. Returns PEFT's model."""
    import peft
    import torch

    from tests.support import reference

    usual = {"r": 4, "lora_alpha": 6, "target_modules": ["q_proj", "v_proj", "down_proj"]}

    def make(case="llama biases", rows=None, safe=True, base=None, **settings):
        saved = reference.saved(tmp_path / "base", case, **base or {})
        sees = hasattr(saved.config, "vision_config")
        base = saved if sees else reference.loaded(tmp_path / "base")
        if rows:
            base.resize_token_embeddings(rows, mean_resizing=False)
        model = peft.get_peft_model(base, peft.LoraConfig(**usual | settings)).eval()
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.data += torch.randn_like(parameter) * 0.1
        model.save_pretrained(tmp_path / "adapter", safe_serialization=safe)
        # Random factors, unlike trained ones, do not show how stacked experts are laid out.
        edit_json(tmp_path / "adapter" / "adapter_config.json", lora_B_layout="rank_major")
        return model

    return make
