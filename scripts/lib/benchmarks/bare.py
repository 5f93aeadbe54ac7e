"""The least that a program can do for a token: llama.cpp's decode and its sampler."""

import ctypes
import os
import time
from pathlib import Path
from typing import NamedTuple

from glmtool.native.libllama import backend


class Seconds(NamedTuple):
    """For each token."""

    whole: float
    sampler: float


class BareLoop:
    def __init__(self, path: Path, threads: int, context: int = 2048) -> None:
        self._api = api = backend()
        parameters = api.llama_model_default_params()
        parameters.n_gpu_layers = -1
        self._model = api.llama_model_load_from_file(os.fsencode(path), parameters)
        parameters = api.llama_context_default_params()
        parameters.n_ctx, parameters.n_threads = context, threads
        self._context = api.llama_init_from_model(self._model, parameters)
        self._batch = api.llama_batch_ext_init(self._context)
        self._chain = api.llama_sampler_chain_init(api.llama_sampler_chain_default_params())
        for step in (
            api.llama_sampler_init_top_k(40),
            api.llama_sampler_init_top_p(0.95, 1),
            api.llama_sampler_init_min_p(0.05, 1),
            api.llama_sampler_init_temp(0.8),
            api.llama_sampler_init_dist(0),
        ):
            api.llama_sampler_chain_add(self._chain, step)

    def run(self, count: int) -> Seconds:
        api, context, batch = self._api, self._context, self._batch
        api.llama_memory_clear(api.llama_get_memory(context), False)
        token, sampling, start = 0, 0.0, time.perf_counter()
        for position in range(count):
            api.llama_batch_ext_clear(batch)
            api.llama_batch_ext_add_token(batch, 0, token)
            api.llama_batch_ext_set_pos(batch, 0, ctypes.byref(ctypes.c_int32(position)))
            api.llama_batch_ext_set_output_logits(batch, 0, True)
            if status := api.llama_process(context, api.LLAMA_PROCESS_TYPE_DECODE, batch):
                raise RuntimeError(f"llama_process returned {status}")
            api.llama_synchronize(context)
            decoded = time.perf_counter()
            token = api.llama_sampler_sample(self._chain, context, 0)
            sampling += time.perf_counter() - decoded
        return Seconds((time.perf_counter() - start) / count, sampling / count)

    def close(self) -> None:
        self._api.llama_sampler_free(self._chain)
        self._api.llama_batch_ext_free(self._batch)
        self._api.llama_free(self._context)
        self._api.llama_model_free(self._model)
