"""glmtool inspect"""

import json
from typing import TYPE_CHECKING, Annotated, Any

from ..audit.workers import start_workers
from ..options.convert import Revision
from ..options.declare import Flag
from ..report import OptionError, excerpt, human_size
from ..report.documents import to_plain
from .flags import AsJson, GgufName
from .reporting import print_json, print_lines, table
from .terminal import Terminal, write_exact

if TYPE_CHECKING:
    from ..audit.inspection import Inspection


def inspect(
    terminal: Terminal,
    file: GgufName,
    tensors: Annotated[bool, Flag("--tensors", "List the tensors.")] = False,
    metadata: Annotated[bool, Flag("--metadata", "List the keys.")] = False,
    template: Annotated[bool, Flag("--template", "Print only the chat template.")] = False,
    key: Annotated[str | None, Flag("--get KEY", "Print only this key's value.")] = None,
    revision: Revision = None,
    as_json: AsJson = False,
) -> None:
    """Describe a GGUF: its size, its types, its vocabulary and where it stops."""
    start_workers(template=key is None and not template, loader=False)
    from ..audit.inspection import inspect, read_value

    if (template or key is not None) and (tensors or metadata or (template and key)):
        raise OptionError("--template and --get each print one value, so give them alone.")
    if template or key is not None:
        name = "tokenizer.chat_template" if key is None else key
        value = read_value(file, name, revision, terminal)
        if as_json:
            print_json({"key": name, "value": value})
        else:
            text = value if isinstance(value, str) else json.dumps(to_plain(value))
            write_exact(text if template else f"{text}\n")
        return
    found = inspect(file, revision=revision, reporter=terminal)
    if as_json:
        left_out = {"tensors": not tensors, "metadata": not metadata}
        print_json({name: v for name, v in vars(found).items() if not left_out.get(name)})
        return
    lines = _summary(found)
    lines += ["", *_metadata(found)] if metadata else []
    lines += ["", *_tensors(found)] if tensors else []
    print_lines(lines)


def _summary(found: "Inspection") -> list[str]:
    shards = f" in {len(found.files)} shards" if len(found.files) > 1 else ""
    types = ", ".join(f"{count} {name}" for name, count in found.tensor_types.items())
    splitting = ", ".join(filter(None, (found.tokenizer, found.pre_tokenizer)))
    facts = {
        "Name": found.name,
        "Architecture": found.architecture,
        "Holds": found.is_mtp_alone and "only an MTP layer, which drafts for a model with -md",
        "Size": f"{human_size(found.size)} ({found.size:,} bytes){shards}",
        "Weights": found.parameters
        and f"{found.parameters:,}, at {found.bits_per_weight:.2f} bits each",
        "Type": found.file_type,
        "Tensors": types,
        "Context": found.context and f"{found.context:,} tokens",
        "Vocabulary": found.vocabulary_size and f"{found.vocabulary_size:,} tokens ({splitting})",
        "Reply format": found.vocabulary_size
        and (found.reply_format or "none: it has no template"),
    }
    if markup := found.reply_markup:
        generic = " (generic: the prompt teaches it)" * markup.is_generic
        facts |= {"A thought": markup.thought, "A call": markup.call and markup.call + generic}
    facts["Projector"] = found.projector_file
    if tower := found.projector:
        facts["Projector"] = f"{tower.kind}, for a model of width {tower.model_width}"
        facts["Tower"] = (
            f"{tower.layers} layers of width {tower.width}, on patches of {tower.patch_size} pixels"
        )
    stops = [
        (stop.text, str(stop.id), "yes" if stop.llama_cpp_stops else "NO", "; ".join(stop.sources))
        for stop in found.stop_tokens
    ]
    lines = table([(name, value) for name, value in facts.items() if value])
    heading = ("Stop token", "Id", "llama.cpp stops", "From")
    return [*lines, "", *table([heading, *stops], right=[1])] if stops else lines


def _metadata(found: "Inspection") -> list[str]:
    return table([(key, _short(value)) for key, value in found.metadata.items()])


def _short(value: Any) -> str:
    if isinstance(value, list) and len(value) > 8:
        return f"{len(value):,} items: {excerpt(value[:4])[:-1]}, …]"
    return excerpt(value, 100)


def _tensors(found: "Inspection") -> list[str]:
    rows = [
        (t.name, " x ".join(map(str, t.shape)), t.type, human_size(t.size)) for t in found.tensors
    ]
    return table(rows, right=[1, 2, 3])
