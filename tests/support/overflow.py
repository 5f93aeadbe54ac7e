"""A random model in which one token's values overflow an F16 cache."""

from glmtool.convert import convert

from . import synthetic, tiny_vocab

POISON = "~"
(POISON_ID,) = tiny_vocab.ids(POISON)


def overflowing(folder):
    """Only that token uses the first dimension, which the first layer's values magnify."""
    tensors = synthetic.random_tensors()
    embeddings = tensors["model.embed_tokens.weight"]
    embeddings[:, 0], embeddings[POISON_ID, 0] = 0, 1
    tensors["model.layers.0.self_attn.v_proj.weight"][:, 0] = 1e6
    tensors["lm_head.weight"][POISON_ID] = 0  # so that no reply holds it
    source = synthetic.checkpoint(folder / "overflowing", tensors, max_position_embeddings=4096)
    return convert(source, folder / "overflowing.gguf", outtype="f32").files[0].path
