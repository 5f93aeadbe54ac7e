"""Drive the engine on ids, with an exact cache, and keep the logits that it samples from."""

from contextlib import ExitStack, closing

from glmtool.chat import Sampling
from glmtool.engine import Engine, Generation
from glmtool.engine.cache import token_array
from glmtool.native.context import Context
from glmtool.native.model import Model


class Recorded(Generation):
    def sample(self, index):
        self.logits.append(self.context.logits(index))
        return super().sample(index)


class Bench:
    def __init__(self, context, parallel):
        self.context, self.engine = context, Engine(context, (), parallel)

    def start(self, prompt, max_tokens=12, snapshots=None):
        marks = {len(prompt) - 8} if snapshots is None else snapshots
        greedy = Sampling(temperature=0)
        generation = Recorded(
            sequence=token_array(prompt), sampling=greedy, max_tokens=max_tokens, snapshots=marks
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


class Benches(ExitStack):
    def __init__(self, path, exact=True):
        super().__init__()
        self._exact = exact
        self._model = self.enter_context(closing(Model(path)))

    def __call__(self, slots=1, parallel=1, size=2048):
        context = Context(self._model, size, 1, slots=slots, exact=self._exact)
        return Bench(self.enter_context(closing(context)), parallel)
