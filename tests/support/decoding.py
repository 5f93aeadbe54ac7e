"""Drive the engine on ids, with an exact cache, and keep the logits that it samples from."""

from contextlib import ExitStack, closing

from glmtool.chat import Sampling
from glmtool.engine import Engine, Generation
from glmtool.engine.drafts.loading import load_drafter
from glmtool.engine.drafts.plan import DraftPlan
from glmtool.engine.loading import Loader
from glmtool.engine.stored import StateStore, state_identity
from glmtool.engine.tokens import token_array
from glmtool.model.model_file import open_whole_model
from glmtool.native.context import Context
from glmtool.native.model import Model
from glmtool.options.running import DeviceOptions
from glmtool.report import Reporter


class Recorded(Generation):
    def sample(self, index):
        self.logits.append(self.context.logits(index))
        return super().sample(index)


class Bench:
    def __init__(self, context, parallel, **options):
        self.context, self.engine = context, Engine(context, (), parallel, **options)
        self.drafter = options.get("drafter")

    def start(self, prompt, max_tokens=12, snapshots=None, **sampling):
        marks = {len(prompt) - 8} if snapshots is None else snapshots
        sampling = Sampling(**{"temperature": 0, "seed": 0, **sampling})
        generation = Recorded(
            sequence=token_array(prompt), sampling=sampling, max_tokens=max_tokens, snapshots=marks
        )
        generation.context, generation.logits = self.context, []
        self.engine.start(generation)
        return generation

    def finish(self):
        while not self.engine.is_idle:
            self.engine.step()

    def run(self, prompt, **options):
        generation = self.start(prompt, **options)
        self.finish()
        assert generation.error is None
        return generation


def cached_model(path, share):
    loader = Loader(open_whole_model(path), DeviceOptions(gpu_layers=0), Reporter(), context=256)
    return loader.model(share_cached=share)


class Benches(ExitStack):
    def __init__(self, path, exact=True, mtp=False, share_cached=None):
        super().__init__()
        self._path, self._exact = path, exact
        model = cached_model(path, share_cached) if share_cached else Model(path, mtp=mtp)
        self._model = self.enter_context(closing(model))

    def __call__(self, slots=1, parallel=1, size=2048, disk=None, **drafts):
        """`drafts` are the fields of a DraftPlan."""
        plan = DraftPlan(**drafts)
        shape = {"slots": slots, "rollback": plan.rollback, "is_storable": bool(disk)}
        context = Context(self._model, size, 1, exact=self._exact, **shape)
        self.callback(context.close)
        drafter, store = load_drafter(plan, context, (), self), None
        if disk:
            identity = state_identity(open_whole_model(self._path), context)
            store = StateStore(disk, identity, context, drafter)
        return Bench(context, parallel, drafter=drafter, longest_draft=plan.limit, store=store)
