"""The files that a release is compared with: those of --against, and llama-quantize's own mixes."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..convert.content import ModelContent
from ..convert.pruning import read_pruning
from ..convert.write.choose import NeedsImatrixError
from ..convert.write.outputs import write_outputs
from ..convert.write.plan import Plan, PlanSettings, make_plan
from ..library.hub_gguf import label_of
from ..library.resolve import fetch_gguf, find_gguf
from ..measure.imatrix import read_imatrix
from ..model.model_file import ModelFile, open_model, open_whole_model
from ..options.output import WriteOptions
from ..options.release import RivalOptions
from ..quant.mix import usual_mix
from ..report import MismatchError, Quiet, Reporter
from ..storage.disk.lock import claimed
from ..storage.gguf.names import model_stem
from .folder import ReleasedModel
from .ladder import Ladder
from .licences import snapshot_of

_STOCK_FILE = ".stock.gguf"


@dataclass(frozen=True)
class Rival:
    """A file that is measured for the card, and is no part of the release."""

    name: str
    """A type, the end of a name in `repository`, or a file's name."""
    is_stock: bool = False
    uses_imatrix: bool | None = None
    """Known only for a stock type."""
    repository: str | None = None

    @property
    def label(self) -> str:
        """A short name that tells it from the release's own files."""
        owner = "stock" if self.is_stock else (self.repository or "").partition("/")[0]
        return f"{owner} {self.name}".strip()


def open_given_rivals(options: RivalOptions, reporter: Reporter) -> list[ModelFile]:
    """Read the header of each file of --against, and download nothing."""
    models = [open_model(find_gguf(name, None, reporter)) for name in options.given]
    for model in models:
        model.require_whole()
    return models


def require_pruned_alike(
    rivals: Sequence[ModelFile], content: ModelContent, *, is_chosen: bool
) -> None:
    """Refuse a rival that the pruned baseline would charge with our loss from pruning.

    Until the experts to keep `is_chosen`, only their number can be compared.
    """
    if not (ours := read_pruning(content.metadata)):
        return
    for model in rivals:
        theirs = read_pruning(model.metadata)
        is_alike = theirs and theirs.experts == ours.experts
        if not is_alike or (is_chosen and not ours.keeps_the_same(theirs)):
            raise MismatchError(
                f"{model} is not pruned as this release is, so its baseline cannot judge it.",
                "Leave it out of --against. To compare the two with the whole model, run "
                "`glmtool verify OURS.gguf THEIRS.gguf --baseline WHOLE.gguf`.",
            )


@dataclass
class RivalFiles:
    """Makes or fetches each rival when its turn comes, so that one stock file is on the disk."""

    ladder: Ladder
    options: RivalOptions
    threads: int | None
    reporter: Reporter
    found: list[Rival] = field(default_factory=list)
    """Those whose files have been yielded, in order."""

    def paths(self) -> Generator[Path, None, None]:
        """Yield each rival's file. A stock one is removed when the next is asked for."""
        for name, plan in self._stock_plans().items():
            self.found.append(Rival(name, is_stock=True, uses_imatrix=bool(plan.imatrix)))
            self.reporter.notice(f"Making a stock {name}, to compare with.")
            # Under a partial file's name it is in no one's way, and is removed after a kill.
            with claimed(self.ladder.models[0].path.with_name(_STOCK_FILE)) as (path, _):
                try:
                    write = WriteOptions(output=path, force=True, threads=self.threads)
                    yield write_outputs(plan, write, Quiet()).files[0].path
                finally:
                    path.unlink(missing_ok=True)
        for name in self.options.given:
            self.found.append(self._describe(path := fetch_gguf(name, self.reporter)))
            yield path

    def _describe(self, path: Path) -> Rival:
        stem, snapshot = model_stem(path.name), snapshot_of(path)
        name = label_of(stem, [path.name]) if snapshot else stem
        repository = snapshot and snapshot.repo_id
        names = (name if n == 1 else f"{name} ({n})" for n in range(1, len(self.found) + 2))
        rivals = (Rival(each, repository=repository) for each in names)
        return next(rival for rival in rivals if rival not in self.found)

    def _stock_plans(self) -> dict[str, Plan]:
        """Plan the stock mix of each type that the release has only in another mix or rounding."""
        plans: dict[str, Plan] = {}
        released = set()
        for model in self.ladder.models[1:] if self.options.stock else ():
            if plan := self._stock_plan(model):
                if model.gptq or _types_of(model) != plan.layouts[0].types:
                    plans.setdefault(str(model.type), plan)
                else:
                    released.add(model.type)
        return {name: plan for name, plan in plans.items() if name not in released}

    def _stock_plan(self, model: ReleasedModel) -> Plan | None:
        """Plan a model's stock type with its own imatrix, so that only the method differs."""
        mix, ladder = usual_mix(model.type), self.ladder
        usual = next(filter(None, [ladder.imatrix, *ladder.own_imatrices]), None)
        path = model.imatrix.path if model.imatrix else usual
        if not mix.is_quantised or (model.imatrix and not path):
            return None
        imatrix = read_imatrix(path) if path and (model.imatrix or model.gptq) else None
        try:
            settings = PlanSettings(allow_requantize=True, imatrix=imatrix)
            return make_plan(ladder.content, [mix], Quiet(), settings)
        except NeedsImatrixError:
            self.reporter.notice(f"A stock {mix.name} needs an imatrix, so none is compared.")
            return None


def _types_of(model: ReleasedModel) -> dict[str, int]:
    tensors = open_whole_model(model.path).tensors
    return {name: tensor.info.type for name, tensor in tensors.items()}
