"""The files that go beside a model: its recipe, its projector and Ollama's Modelfile."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...options.output import UNSPLIT, WriteOptions
from ...quant.mix import Mix
from ...report import Quiet, Reporter
from ...storage.disk.output import require_text_writable, write_text
from ...storage.disk.ownership import Ledger, require_apart
from ..content import ModelContent
from ..targets import MixRequest
from .outputs import output_paths, require_writable, write_outputs
from .plan import Plan, make_plan, plan_copy
from .result import Conversion, recommended
from .saved_recipe import recipe_paths, save_recipe


@dataclass(frozen=True, kw_only=True)
class Companions:
    """The files that are wanted beside a model."""

    recipe: Path | None = None
    projector: Plan | None = None
    modelfile: bool = False
    ollama_template: bool = False
    """True to give the Modelfile a template in Go, even if a current Ollama needs none."""


@dataclass(frozen=True)
class PendingCompanions:
    """Those that are written after the model."""

    options: WriteOptions
    """These put one whole file in the model's folder."""
    projector: Plan | None
    modelfile: tuple[Path, str] | None


def prepare_companions(
    plan: Plan, wanted: Companions, write: WriteOptions, reporter: Reporter
) -> PendingCompanions:
    """Save the recipe, and refuse now any other companion that could not be written later."""
    models = output_paths(plan, write)
    if wanted.recipe:
        require_apart([*models, *recipe_paths(plan, wanted.recipe)], ())
        if not (write.dry_run or write.share):
            save_recipe(plan, wanted.recipe, write.force, reporter)
    whole = replace(write, shards=UNSPLIT, resume=write.resumes, part=None, cluster=None)
    beside = replace(whole, output=f"{models[0].parent}/")
    if wanted.projector and not write.dry_run:
        require_writable(wanted.projector, beside)
    modelfile = _plan_modelfile(plan, write, wanted, reporter) if wanted.modelfile else None
    return PendingCompanions(beside, wanted.projector, modelfile)


def write_companions(
    companions: PendingCompanions, model: Conversion, reporter: Reporter
) -> Conversion:
    """Write the files beside a model, and add them to its result."""
    options = companions.options
    if companions.modelfile:
        path, text = companions.modelfile
        write_text(path, text, options.force, ledger=_ledger(path, options))
        model = replace(model, written=(*model.written, path))
    if companions.projector:
        done = write_outputs(companions.projector, options, reporter)
        model = replace(model, projector=done.files[0], written=model.written + done.written)
    return model


def plan_projector(
    content: ModelContent, mixes: Sequence[Mix | MixRequest], reporter: Reporter
) -> Plan:
    """Plan a projector in the first float type that is asked for, or its own. It is sensitive."""
    if content.stored_types:
        return plan_copy(content, UNSPLIT)
    floats = [mix for mix in mixes if isinstance(mix, Mix) and not mix.is_quantised]
    return make_plan(content, floats[:1], reporter)


def _plan_modelfile(
    plan: Plan, write: WriteOptions, wanted: Companions, reporter: Reporter
) -> tuple[Path, str] | None:
    """Return the Modelfile's path and text, or None in a dry run."""
    from .ollama import MODELFILE, ollama_setup  # it renders the template

    setup = ollama_setup(plan.content, reporter, in_go=wanted.ollama_template)
    models = output_paths(plan, write)
    path = models[0].with_name(MODELFILE)
    require_apart([*models, *filter(None, [wanted.recipe]), path], plan.inputs)
    if write.dry_run or (write.share or (1,))[0] > 1:  # of several workers, the first writes it
        return None
    planned = recommended(write_outputs(plan, replace(write, dry_run=True), Quiet()).files)
    text = setup.modelfile([os.path.relpath(shard, path.parent) for shard in planned.shards])
    require_text_writable(path, text, write.force, _ledger(path, write))
    return path, text


def _ledger(path: Path, write: WriteOptions) -> Ledger | None:
    return Ledger(path.parent) if write.resumes else None  # only a run that resumes comes back
