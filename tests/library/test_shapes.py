"""The table of current GLMs agrees with llama.cpp's dry run on their real configs."""

import pytest
import transformers

from glmtool.convert.cache import ConversionCache
from glmtool.engine.profile import Profiler
from glmtool.library.known import known_models
from glmtool.library.shapes import usual_types
from glmtool.report import Quiet
from glmtool.storage.source import Folder
from tests.support import real, sparse

AIR = {
    "hidden_size": 4096,
    "intermediate_size": 10944,
    "moe_intermediate_size": 1408,
    "num_hidden_layers": 46,
    "first_k_dense_replace": 1,
    "n_routed_experts": 128,
    "use_qk_norm": False,
}
DENSE_32B = {
    "hidden_size": 6144,
    "intermediate_size": 23040,
    "num_hidden_layers": 61,
    "num_attention_heads": 48,
    "attention_bias": False,
}


def dense(context, **changes):
    config = transformers.Glm4Config(max_position_embeddings=context, **changes).to_dict()
    return config | {"architectures": ["Glm4ForCausalLM"]}


def flash():
    """transformers' defaults for this class are GLM-4.7-Flash's."""
    stops = {"eos_token_id": real.document("GLM-5/config.json")["eos_token_id"]}
    config = transformers.Glm4MoeLiteConfig(**stops).to_dict()
    return config | {"architectures": ["Glm4MoeLiteForCausalLM"]}


CONFIGS = {
    "glm-5.3": lambda: real.document("GLM-5.2/config.json"),
    "glm-5.3-flash": lambda: real.document("GLM-5.3-Flash/config.json"),
    "glm-5.2": lambda: real.document("GLM-5.2/config.json"),
    "glm-4.7": lambda: real.document("GLM-4.5/config.json") | {"max_position_embeddings": 202752},
    "glm-4.7-flash": flash,
    "glm-4.6v-flash": lambda: dense(131072),
    "glm-4.5-air": lambda: real.document("GLM-4.5/config.json") | AIR,
    "glm-4-32b": lambda: dense(32768, **DENSE_32B),
    "glm-4-9b": lambda: dense(32768),
}


def measured(name, folder):
    """Return the size and the profile of the model's Q8_0."""
    source = Folder(sparse.of_config(folder, CONFIGS[name]()))
    layouts = ConversionCache(Quiet()).layouts(source, ["Q8_0"])["Q8_0"]
    return layouts[0].size, Profiler(None).of_layouts(layouts, name)


def figures(size, model):
    sizes, trained = model.footprint, model.trained_context
    return {
        "size": size,
        "weights": sizes.dry_run.weights,
        "dense": sizes.dense.sum(),
        "experts": sizes.experts.sum(),
        "experts used": model.experts_used,
        "layers with experts": len(sizes.experts.nonzero()[0]),
        "context": trained,
        "cache": sizes.caches(32768).sum(),
        "most working memory": sizes.working_memory(trained),
    }


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", known_models())
def test_a_row_gives_the_figures_of_its_real_config(name, tmp_path):
    row = usual_types(name)[0]
    expected = figures(*measured(name, tmp_path))
    assert figures(row.size, row.profile) == pytest.approx(expected, rel=0.01)
