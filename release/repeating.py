"""Compare a type that is asked for with the file of its name that is there already.

The writer would refuse such a file too, but only after calibrating and searching.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..convert import OutputFile
from ..convert.content import ModelContent
from ..convert.request import ConversionRequest
from ..convert.targets import MixRequest, gains_from_calibration
from ..convert.write.plan import Layout
from ..library.conversions import short_hash
from ..quant.mix import Mix
from ..report import ChangedError, Quiet
from ..storage.disk.input import LocalFile
from ..storage.gguf.header import encode_header
from ..storage.resume import record_of
from .earlier import is_rounded
from .folder import ReleaseFolder
from .imatrices import imatrix_of, was_made_with
from .records import Records, Request, stem_of

_ADVICE = (
    "Give the same options as then, leave its type out of --outtype, or delete its files to have "
    "it made again."
)
_FOR_THE_BASELINE = "Give the same options as then, or choose another folder."


@dataclass(frozen=True, eq=False)
class PlannedModel:
    """One output of a request, as a dry run has planned it."""

    mix: Mix | MixRequest
    file: OutputFile
    layout: Layout
    request: Request

    @property
    def takes_imatrix(self) -> bool:
        return self.mix.gptq or gains_from_calibration(self.mix)

    @property
    def is_written(self) -> bool:
        """True if its first shard is here, and is not known to have changed since we wrote it."""
        record = record_of(path := self.file.path)
        is_ours = path.is_file() and bool(record.heading())
        return is_ours and (record.vouches_for(path) or not record.knows(path))

    @property
    def has_planned_headers(self) -> bool:
        """True if its files begin as planned. A search's plan is a guess, and does not count."""
        return isinstance(self.mix, Mix) and all(
            path.is_file() and LocalFile(path).read(0, len(planned.header)) == planned.header
            for path, planned in zip(self.file.shards, self.layout.files, strict=True)
        )

    def recorded_request(self, earlier: Records) -> Request | None:
        return (record := earlier.get(stem_of(self.file))) and record.request

    def is_released(self, earlier: Records, folder: ReleaseFolder) -> bool:
        """True if it has passed the gate, and is known to be what is asked for."""
        is_known = self.recorded_request(earlier) or self.has_planned_headers
        is_intact = self.is_written and all(map(folder.ledger.vouches_for, self.file.shards))
        return bool(is_known) and is_intact


def is_reusable(model: PlannedModel, earlier: Records, folder: ReleaseFolder) -> bool:
    """True for a released file whose weights no imatrix changes, such as the baseline or Q8_0."""
    return not (folder.force or model.takes_imatrix) and model.is_released(earlier, folder)


def requests_of(
    request: ConversionRequest, files: Sequence[OutputFile], whole: ModelContent
) -> list[Request]:
    """Describe each of a request's outputs by what decides its bytes, but for an imatrix's file."""
    text = None
    if request.runs_model:
        from ..convert.optimize.text_choice import choose_calibration_text  # it is slow to import

        text = choose_calibration_text(whole, request, Quiet()).key
    shards = request.write.shards
    limits = [shards.max_size, shards.split_max_tensors, shards.no_tensor_first_split]
    shared = {
        "the model's metadata": short_hash(repr(encode_header(whole.metadata, []))),
        "the text that chose its experts, or --calibration-chunks": text
        if request.prunes
        else None,
    }
    return [
        _own_options(mix, request, text)
        | shared
        | {"its shards": limits if file.shards[1:] else None}
        for mix, file in zip(request.mixes, files, strict=True)
    ]


def _own_options(mix: Mix | MixRequest, request: ConversionRequest, text: str | None) -> Request:
    pinned, is_searched = mix.overrides, isinstance(mix, MixRequest)
    if isinstance(mix, Mix):
        kind, search = mix.type, {}
    else:
        kind = mix.stock.type if mix.stock and mix.keeps_stock_size else None
        search = {
            "its target": [mix.size, mix.bits_per_weight],
            "--size-only": mix.size_only,
            "--no-measure": not request.search.measure,
        }
    patterns = [[pattern, each.value] for pattern, each in pinned.patterns]
    is_calibrated = mix.gptq or (gains_from_calibration(mix) and request.makes_imatrix)
    uses_text = is_calibrated or (is_searched and request.measures)
    return {
        "--best": is_searched,
        "--gptq": mix.gptq,
        **search,
        "its type": kind and kind.name,
        "its tensors' types": [patterns, pinned.output_type, pinned.embedding_type, pinned.pure],
        **({"the calibration text, or --calibration-chunks": text} if uses_text else {}),
    }


def require_repeatable(model: PlannedModel, earlier: Records, *, is_baseline: bool) -> None:
    """Refuse a written file that was asked for with other options, and name the first of them."""
    path, advice = model.file.path, _FOR_THE_BASELINE if is_baseline else _ADVICE
    recorded = model.recorded_request(earlier) or model.request
    changed = [key for key, value in model.request.items() if recorded.get(key) != value]
    if changed and not model.has_planned_headers:
        raise ChangedError(f"{path} was made by a command that differs in {changed[0]}.", advice)
    # A file with no record still says how it was rounded.
    if (was_rounded := is_rounded(path)) not in (model.file.gptq, model.mix.gptq):
        how = "with" if was_rounded else "without"
        raise ChangedError(f"{path} was made {how} --best or --gptq.", advice)


def require_same_imatrix(file: OutputFile, imatrix: Path | bool) -> None:
    """Refuse a file that was not made with this imatrix. True means any, and False none."""
    name = imatrix_of(file.path)
    if isinstance(imatrix, bool):
        is_same = imatrix == bool(name)
    elif all(path.is_file() for path in (imatrix, *file.shards)):
        is_same = was_made_with(file, LocalFile(imatrix).sha256())
    else:
        is_same = name == imatrix.name
    if not is_same:
        how = "with another" if name and imatrix else "with an" if name else "without an"
        raise ChangedError(f"{file.path} was made {how} importance matrix.", _ADVICE)
