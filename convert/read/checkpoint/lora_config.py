"""Read a LoRA adapter's config. Every setting is applied, known to be harmless, or refused."""

from ....report import UnsupportedError, excerpt, nearest
from ....storage.source import Source
from .config import Config

CONFIG_FILE = "adapter_config.json"
MERGE_WITH_PEFT = "Merge it with PEFT's merge_and_unload, and convert the result."
NAME_THE_BASE = "Name the model that it was trained on with --base."

_APPLIED = (
    *("peft_type", "peft_version", "base_model_name_or_path", "revision", "auto_mapping"),
    *("lora_alpha", "alpha_pattern", "use_rslora", "target_parameters", "ensure_weight_tying"),
    *("init_lora_weights", "lora_B_layout", "unsloth_fixed", "unsloth_fused_expert_lora"),
)
_SHOWN_BY_TENSORS = (
    *("r", "rank_pattern", "use_dora", "bias", "modules_to_save", "task_type"),
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"),
)
_TRAINING_ONLY = (
    *("lora_dropout", "velora_config", "monteclora_config", "inference_mode", "runtime_config"),
    *("megatron_config", "megatron_core"),
    # These take effect only through init_lora_weights or use_qalora, which are judged themselves.
    *("loftq_config", "eva_config", "corda_config", "astra_config", "lora_ga_config"),
    "qalora_group_size",
    # These come from an early PEFT, from Unsloth and from ms-swift.
    *("merge_weights", "unsloth_training_method", "unsloth_load_in_4bit"),
    *("lora_dtype", "lorap_lr_ratio", "lorap_emb_lr"),
)
_ACCEPTED = (*_APPLIED, *_SHOWN_BY_TENSORS, *_TRAINING_ONLY)
_HARMLESS_ENDINGS = ("dropout", "_version")
_OTHER_KINDS = (
    *("fan_in_fan_out", "layer_replication", "trainable_token_indices", "lora_bias"),
    *("alora_invocation_tokens", "use_qalora", "use_bdlora", "arrow_config", "kasa_config"),
)
# The other initialisations, such as PiSSA, change the base's weights as well.
_PLAIN_INITIALISATIONS = ("true", "false", "gaussian", "eva", "orthogonal", "mica", "nora")


def read_adapter_config(source: Source) -> Config:
    """Read adapter_config.json, and refuse any adapter but plain LoRA and its kin."""
    config = Config.read(source, CONFIG_FILE)
    if not config.get("peft_type"):
        raise UnsupportedError(
            f"{config.where} has no peft_type, so it was not saved by PEFT.",
            "Merge it with the tool that wrote it, and convert the result.",
        )
    if config.get("peft_type") != "LORA":
        raise _other_kind(config, "peft_type")
    if str(config.get("init_lora_weights", True)).lower() not in _PLAIN_INITIALISATIONS:
        raise _other_kind(config, "init_lora_weights")
    # PEFT saves every setting, and one that is switched off is null, false, 0 or empty.
    for key in filter(config.get, config.values):
        if key in _OTHER_KINDS:
            raise _other_kind(config, key)
        if key not in _ACCEPTED and not key.endswith(_HARMLESS_ENDINGS):
            raise UnsupportedError(
                f"{config.where} sets the unknown key {excerpt(key)} to "
                f"{excerpt(config.get(key))}, which may change what the adapter computes.",
                nearest(key, _ACCEPTED)
                or "Remove it if it affected only training, or merge with the tool that wrote it.",
            )
    return config


def _other_kind(config: Config, key: str) -> UnsupportedError:
    setting = f"{key} in {config.where} is {excerpt(config.get(key))}"
    cause = f"{setting}, a kind of adapter that cannot be merged here."
    return UnsupportedError(cause, MERGE_WITH_PEFT)
