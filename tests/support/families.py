"""A small config for each family and each of its variations. No depth is a released model's."""

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
EXPERTS = {
    "n_routed_experts": 8,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 32,
    "first_k_dense_replace": 1,
    "routed_scaling_factor": 1.7,
}
LATENT = EXPERTS | {
    "num_key_value_heads": 4,
    "head_dim": 8,
    "q_lora_rank": 32,
    "kv_lora_rank": 64,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 32,
    "v_head_dim": 24,
    # transformers fixes the two latent norms' epsilon at 1e-6. See test_known_differences.py.
    "rms_norm_eps": 2e-5,
}
SPARSE = LATENT | {"index_n_heads": 16, "index_head_dim": 128, "index_topk": 128}
NEXT = SPARSE | {
    "num_hidden_layers": 4,
    "qk_rope_head_dim": 0,
    "head_dim": 0,
    "rms_norm_eps": 3e-3,
    "layer_types": ["linear_attention", "full_attention"] * 2,
    "mlp_layer_types": ["dense"] + ["sparse"] * 3,
    "linear_num_heads": 4,
    "linear_head_dim": 32,
    "linear_lower_bound": -3.0,
    "index_kpool": 4,
    "swiglu_limit": 1.5,
    "hc_sinkhorn_iters": 7,
    "hc_eps": 1e-3,
}
MROPE = {"partial_rotary_factor": 0.5, "rope_scaling": {"mrope_section": [2, 1, 1]}}
MULTIPLIERS = {
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.1,
    "residual_multiplier": 0.4,
    "logits_scaling": 5.0,
}
DENSE_HYBRID = MULTIPLIERS | {
    "num_local_experts": 0,
    "num_experts_per_tok": 0,
    "shared_intermediate_size": 128,
    "layer_types": ["attention"] * 3,
    "mamba_n_heads": 8,
}
OLMO = {
    "sliding_window": 20,
    "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
    "rope_parameters": {
        "sliding_attention": {"rope_type": "default", "rope_theta": 777.0},
        "full_attention": YARN | {"rope_theta": 777.0},
    },
}

CASES = {
    "glm": ("GlmForCausalLM", {}),
    "glm-edge": (
        "GlmForCausalLM",
        {"tie_word_embeddings": True, "attention_bias": False, "partial_rotary_factor": 1.0},
    ),
    "glm linear": ("GlmForCausalLM", {"rope_scaling": {"rope_type": "linear", "factor": 3.0}}),
    "glm4": ("Glm4ForCausalLM", {}),
    "glm4 wide heads": ("Glm4ForCausalLM", {"head_dim": 32, "attention_bias": False}),
    "glm4 yarn": ("Glm4ForCausalLM", {"rope_scaling": YARN}),
    "glm4 yarn factor": ("Glm4ForCausalLM", {"rope_scaling": YARN | {"attention_factor": 1.5}}),
    "4.1v": ("Glm4vForConditionalGeneration", MROPE),
    "ocr": (
        "GlmOcrForConditionalGeneration",
        MROPE | {"head_dim": 32, "rope_scaling": {"mrope_section": [4, 2, 2]}},
    ),
    "4.5": (
        "Glm4MoeForCausalLM",
        EXPERTS | {"head_dim": 32, "use_qk_norm": True, "attention_bias": True},
    ),
    "4.5 groups": (
        "Glm4MoeForCausalLM",
        EXPERTS | {"n_group": 4, "topk_group": 2, "n_shared_experts": 2, "norm_topk_prob": False},
    ),
    "4.5 yarn": ("Glm4MoeForCausalLM", EXPERTS | {"rope_scaling": YARN}),
    "4.5v": ("Glm4vMoeForConditionalGeneration", EXPERTS | MROPE),
    "4.6v": ("Glm46VForConditionalGeneration", EXPERTS | MROPE | {"model_type": "glm4v_moe_text"}),
    "4.7-flash": ("Glm4MoeLiteForCausalLM", LATENT),
    "4.7-flash halves": (
        "Glm4MoeLiteForCausalLM",
        LATENT | {"rope_interleave": False, "q_lora_rank": None},
    ),
    "4.7-flash yarn": (
        "Glm4MoeLiteForCausalLM",
        LATENT | {"rope_scaling": YARN | {"mscale": 0.7, "mscale_all_dim": 0.7}},
    ),
    "5": ("GlmMoeDsaForCausalLM", SPARSE),
    "5.2": ("GlmMoeDsaForCausalLM", SPARSE | {"indexer_types": ["full", "shared", "full"]}),
    "5.3-flash": ("Glm5NextForConditionalGeneration", NEXT),
    "5.3-flash shared": (
        "Glm5NextForConditionalGeneration",
        NEXT
        | {
            "layer_types": ["linear_attention"] * 2 + ["full_attention"] * 2,
            "indexer_types": ["full"] * 3 + ["shared"],
            "linear_lower_bound": None,
        },
    ),
    "llama": ("LlamaForCausalLM", {"tie_word_embeddings": True}),
    "smolvlm": ("Idefics3ForConditionalGeneration", {}),
    "llama biases": ("LlamaForCausalLM", {"attention_bias": True, "mlp_bias": True}),
    "llama3": ("LlamaForCausalLM", {"rope_scaling": LLAMA3, "head_dim": 32}),
    "qwen2": ("Qwen2ForCausalLM", {"rope_scaling": YARN}),
    "qwen3": ("Qwen3ForCausalLM", {"head_dim": 32, "tie_word_embeddings": True}),
    "olmo3": ("Olmo3ForCausalLM", OLMO),
    "olmo3 tied": ("Olmo3ForCausalLM", OLMO | {"tie_word_embeddings": True}),
    "granite": ("GraniteForCausalLM", MULTIPLIERS | {"tie_word_embeddings": True}),
    "granite experts": (
        "GraniteMoeForCausalLM",
        MULTIPLIERS | {"num_local_experts": 8, "num_experts_per_tok": 3},
    ),
    "granite 4.0": (
        "GraniteMoeHybridForCausalLM",
        DENSE_HYBRID | {"position_embedding_type": "rope"},
    ),
    "granite 4.0 nope": ("GraniteMoeHybridForCausalLM", DENSE_HYBRID),
}
ONE_OF_EACH_CLASS = {*{name: case for case, (name, _) in reversed(CASES.items())}.values()}
