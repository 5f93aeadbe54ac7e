"""A random model in which one token's values overflow an F16 cache."""

from glmtool.convert import convert

from . import synthetic, tiny_vocab

POISON = "~"
(POISON_ID,) = tiny_vocab.ids(POISON)
_SIZES = {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64}  # whole blocks of K types


def overflowing(folder, outtype="f32"):
    """Only that token uses the first 32 dimensions, which the first layer's values magnify."""
    tensors = synthetic.random_tensors(synthetic.SMALL | _SIZES)
    embeddings = tensors["model.embed_tokens.weight"]
    embeddings[:, :32], embeddings[POISON_ID, :32] = 0, 1
    tensors["model.layers.0.self_attn.v_proj.weight"][:, :32] = 1e4
    tensors["lm_head.weight"][POISON_ID] = 0  # so that no reply holds it
    source = synthetic.checkpoint(
        folder / "source", tensors, max_position_embeddings=4096, **_SIZES
    )
    return convert(source, folder / "overflowing.gguf", outtype=outtype).files[0].path
