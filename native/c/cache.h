// A cache of routed experts, which is filled from the disk. native/experts.py drives it.
#pragma once

#include "reader.h"
#include "tensor.h"

enum { MOST_LAYERS = 512, MOST_EXPERTS = 1024, MOST_WEIGHTS = 4, BLOCK = 4096, NONE = -1 };

// One tensor of a layer's experts: gate, up or down.
struct weight {
    struct tensor *tensor;
    void *mapped;
    int file, pending;
    int64_t offset;
    size_t alignment, size, stride; // of a read, of an expert, and of its slot
    char *slots;
};

struct layer {
    struct weight weights[MOST_WEIGHTS];
    int rank, weight_count, experts, filled;
    int16_t slot_of[MOST_EXPERTS], expert_in[MOST_EXPERTS];
    float uses[MOST_EXPERTS];
};

struct counts {
    int64_t needed, missed, bytes;
};

typedef bool (*callback)(struct tensor *node, bool is_asking, void *data);

struct cache {
    struct ggml ggml;
    struct reader reader;
    struct layer *layers[MOST_LAYERS];
    int layer_count;
    int64_t slot_bytes; // of one slot in every layer
    char *staging[MOST_WEIGHTS];
    size_t staging_size;
    int32_t *ids;
    size_t ids_room;
    int upload_batch; // from this many tokens a GPU copies the experts, or 0 if there is none

    pthread_mutex_t lock; // another thread resizes the layers, all but the current one
    struct layer *current;
    int64_t budget;
    int staging_life;

    // Of the batch in progress.
    callback observer;
    float preference;
    struct counts counts;
    struct tensor *choice, slot_ids, *product, *product_ids;
    bool is_staged, is_observed;
};

#pragma GCC visibility push(hidden)
void release(void *start, size_t size);
char *slot_at(const struct weight *weight, int slot);
char *staged(const struct cache *cache, int index);
int make_room(struct cache *cache, int needed, bool is_uploaded);
void admit(struct layer *layer, int expert, int capacity, const int *chosen);
int count_uses(struct layer *layer, const int32_t *ids, int tokens, int used, int *chosen);
void after_batch(struct cache *cache, bool has_failed);
void prefer_cached(struct cache *cache, struct tensor *choice);
#pragma GCC visibility pop
