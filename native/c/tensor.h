// The layout of ggml_tensor in the pinned llama.cpp. GgmlTensor in graph.py mirrors it.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct tensor {
    int type;
    void *buffer;
    int64_t sizes[4];
    size_t strides[4];
    int op;
    int32_t op_parameters[16], flags;
    struct tensor *sources[10], *view_source;
    size_t view_offset;
    void *data;
    char name[64];
    void *extra;
    char padding[8];
};

// What is needed of ggml. Python looks it up, so that this library links to nothing.
struct ggml {
    void (*get)(const struct tensor *, void *data, size_t offset, size_t size);
    void (*set)(struct tensor *, const void *data, size_t offset, size_t size);
    void *(*buffer_base)(void *buffer);
    size_t (*buffer_size)(void *buffer);
    int mul_mat_id, soft_max;
};
