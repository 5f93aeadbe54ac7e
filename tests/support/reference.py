"""Small random checkpoints that transformers saves, and the logits that it computes for them."""

import numpy as np
import torch
import transformers

from . import tiny_vocab

POSITIONS = 96
SIZES = {
    "vocab_size": tiny_vocab.ROWS,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 512,
    "rms_norm_eps": 3e-3,  # unusual, as is the rope base, so that a default cannot pass
    "rope_theta": 777.0,
    "pad_token_id": None,
    "bos_token_id": None,
    "eos_token_id": tiny_vocab.IDS["<|endoftext|>"],
}

transformers.logging.disable_progress_bar()


def random_model(class_name, **changes):
    model_class = getattr(transformers, class_name)
    torch.manual_seed(0)
    model = model_class(model_class.config_class(**SIZES | changes)).eval()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.normal_(1 if "norm" in name and "bias" not in name else 0, 0.15)
    return model


def tokens(vocab_size=tiny_vocab.ROWS):
    return np.random.default_rng(1).integers(0, vocab_size, POSITIONS).tolist()


def logits(model, ids):
    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0].float().numpy()


def logits_of_saved(folder, ids):
    """From the files, so that transformers also decides what their config means."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return logits(model, ids)
