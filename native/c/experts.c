// A cache of routed experts, filled from the disk by llama.cpp's evaluation callback.
//
// The graph stops at each router's choice, and the missing experts begin to be read. It stops
// again at each multiplication by the experts, which waits for its own weight only, and is then
// pointed at the cache's slots. A batch that needs more experts than there are slots, or that a
// GPU will compute, gets them in a staging area that has the file's layout.
//
// At all other times a weight points at a mapping of the file. So whatever this callback does
// not recognise is slow, and never wrong.

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "reader.h"
#include "tensor.h"

enum { MOST_LAYERS = 512, MOST_EXPERTS = 1024, MOST_WEIGHTS = 4, BLOCK = 4096, NONE = -1 };
enum { STAGING_LIFE = 8 }; // batches that do not need the staging area, before it becomes slots

static const char CHOICE[] = "ffn_moe_topk-", RANKING[] = "ffn_moe_argsort-";
static const float DECAY = 0.95f; // of a use's weight, with each later token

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

static char *reserve(size_t size) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (memory == MAP_FAILED) return NULL;
#ifdef MADV_HUGEPAGE
    madvise(memory, size, MADV_HUGEPAGE); // a disk fills contiguous memory fastest
#endif
    return memory;
}

static char *slot_at(const struct weight *weight, int slot) {
    return weight->slots + slot * weight->stride + weight->offset % BLOCK;
}

static char *staged(const struct cache *cache, int index) {
    return cache->staging[index] + cache->current->weights[index].offset % BLOCK;
}

static void shrink(struct layer *layer, int slots) {
    if (layer->filled <= slots) return;
    for (int n = 0; n < layer->weight_count; n++) {
        struct weight *weight = &layer->weights[n];
        size_t kept = slots * weight->stride, all = layer->experts * weight->stride;
        madvise(weight->slots + kept, all - kept, MADV_DONTNEED);
    }
    while (layer->filled > slots) layer->slot_of[layer->expert_in[--layer->filled]] = NONE;
}

static int64_t staging_bytes(const struct cache *cache) {
    int areas = 0;
    while (areas < MOST_WEIGHTS && cache->staging[areas]) areas++;
    return cache->staging_life ? areas * cache->staging_size : 0;
}

static void release_staging(struct cache *cache) {
    for (int n = 0; n < MOST_WEIGHTS && cache->staging[n]; n++)
        madvise(cache->staging[n], cache->staging_size, MADV_DONTNEED);
    cache->staging_life = 0;
}

// The layers get the same number of slots, give or take one.
static int slots_in(const struct cache *cache, const struct layer *layer, int64_t bytes) {
    double slots = (double)bytes / cache->slot_bytes + (double)layer->rank / cache->layer_count;
    return fmin(fmax(slots, 0), layer->experts);
}

static int capacity_of(const struct cache *cache, const struct layer *layer) {
    return slots_in(cache, layer, cache->budget - staging_bytes(cache));
}

// Shrink each layer to its capacity, but for one that is in use. This needs the lock.
static void fit_budget(struct cache *cache, const struct layer *in_use) {
    for (int n = 0; n < MOST_LAYERS; n++) {
        struct layer *layer = cache->layers[n];
        if (layer && layer != in_use) shrink(layer, capacity_of(cache, layer));
    }
}

// Decide whether this batch is staged, and make room for that. Returns the layer's capacity.
static int make_room(struct cache *cache, int needed, bool is_uploaded) {
    pthread_mutex_lock(&cache->lock);
    cache->is_staged = is_uploaded || needed > slots_in(cache, cache->current, cache->budget);
    if (cache->is_staged) {
        cache->staging_life = STAGING_LIFE;
        fit_budget(cache, NULL);
    } else if (needed > capacity_of(cache, cache->current)) {
        release_staging(cache);
    }
    int capacity = capacity_of(cache, cache->current);
    shrink(cache->current, capacity);
    pthread_mutex_unlock(&cache->lock);
    return capacity;
}

// Give an expert an empty slot, or else that of the least used one which is not needed now.
static void admit(struct layer *layer, int expert, int capacity, const int *chosen) {
    int slot = NONE;
    if (layer->filled < capacity) {
        slot = layer->filled++;
    } else {
        for (int other = 0; other < layer->filled; other++) {
            int holder = layer->expert_in[other];
            if (chosen[holder]) continue;
            if (slot == NONE || layer->uses[holder] < layer->uses[layer->expert_in[slot]]) slot = other;
        }
        if (slot == NONE) return;
        layer->slot_of[layer->expert_in[slot]] = NONE;
    }
    layer->expert_in[slot] = expert;
    layer->slot_of[expert] = slot;
}

// Cache-conditional routing (Skliar et al., 2024): a cached expert's score gains a share of the
// scores' range. The router's best choices stay, and so do its weights.
static void prefer_cached(struct cache *cache, struct tensor *choice) {
    struct tensor *ranking = choice->view_source;
    if (!ranking || strncmp(ranking->name, RANKING, strlen(RANKING))) return;
    struct layer *layer = cache->current;
    struct tensor *router = ranking->sources[0];
    int experts = layer->experts, used = choice->sizes[0], kept = used < 4 ? 1 : 2;
    if (ranking->sizes[0] != experts) return;
    bool is_cached[MOST_EXPERTS];
    for (int e = 0; e < experts; e++) is_cached[e] = layer->slot_of[e] != NONE;

    for (int64_t token = 0; token < choice->sizes[1]; token++) {
        int32_t order[MOST_EXPERTS];
        float scores[MOST_EXPERTS], lowest = INFINITY, highest = -INFINITY;
        cache->ggml.get(ranking, order, token * ranking->strides[1], experts * sizeof *order);
        cache->ggml.get(router, scores, token * router->strides[1], experts * sizeof *scores);
        for (int e = 0; e < experts; e++) {
            if (router->op == cache->ggml.soft_max) scores[e] = logf(scores[e]);
            if (isfinite(scores[e])) lowest = fminf(lowest, scores[e]), highest = fmaxf(highest, scores[e]);
        }
        for (int e = 0; e < experts; e++) scores[e] += is_cached[e] * cache->preference * (highest - lowest);
        for (int place = kept; place < used; place++) {
            int best = place;
            for (int n = place + 1; n < experts; n++)
                if (scores[order[n]] > scores[order[best]]) best = n;
            int32_t displaced = order[place];
            order[place] = order[best];
            order[best] = displaced;
        }
        for (int place = 0; place < used; place++) is_cached[order[place]] = true;
        cache->ggml.set(ranking, order, token * ranking->strides[1], experts * sizeof *order);
    }
}

// Copy the router's choice to `cache->ids`, a row for each token. False if it is not usable.
static bool fetch_ids(struct cache *cache, const struct tensor *choice) {
    size_t used = choice->sizes[0], tokens = choice->sizes[1], row = choice->strides[1] / 4;
    size_t span = (tokens - 1) * row + used;
    if (span > cache->ids_room) {
        int32_t *larger = realloc(cache->ids, span * sizeof *larger);
        if (!larger) return false;
        cache->ids = larger, cache->ids_room = span;
    }
    cache->ggml.get(choice, cache->ids, 0, span * sizeof *cache->ids);
    for (size_t n = 0; n < tokens * used; n++) {
        cache->ids[n] = cache->ids[n / used * row + n % used];
        if (cache->ids[n] < 0 || cache->ids[n] >= cache->current->experts) return false;
    }
    return true;
}

// Add each token's experts to their uses, and count them in `chosen`. Returns how many differ.
static int count_uses(struct layer *layer, const int32_t *ids, int tokens, int used, int *chosen) {
    int needed = 0;
    for (int token = 0; token < tokens; token++) {
        for (int e = 0; e < layer->experts; e++)
            layer->uses[e] = layer->uses[e] * DECAY + 1e-9f; // a subnormal float would be slow
        for (int n = token * used; n < (token + 1) * used; n++) {
            needed += !chosen[ids[n]]++;
            layer->uses[ids[n]]++;
        }
    }
    return needed;
}

static void ask_for(struct cache *cache, const int *chosen, const bool *is_missing) {
    struct layer *layer = cache->current;
    for (int n = 0; n < layer->weight_count; n++) {
        struct weight *weight = &layer->weights[n];
        for (int e = 0; e < layer->experts; e++) {
            if (!(cache->is_staged ? chosen[e] : is_missing[e])) continue;
            char *stage = cache->is_staged ? staged(cache, n) + e * weight->size : NULL;
            bool has_slot = layer->slot_of[e] != NONE;
            struct read read = {
                .file = is_missing[e] ? weight->file : NONE,
                .alignment = weight->alignment,
                .offset = weight->offset + e * weight->size,
                .size = weight->size,
                .target = has_slot ? slot_at(weight, layer->slot_of[e]) : stage,
                .copy = has_slot ? stage : NULL,
                .pending = &weight->pending,
            };
            reader_add(&cache->reader, read);
            cache->counts.bytes += is_missing[e] * weight->size;
        }
    }
}

static void restore_product(struct cache *cache) {
    if (cache->product) cache->product->sources[2] = cache->product_ids;
    cache->product = NULL;
}

static void point_at_file(struct weight *weight) {
    weight->tensor->data = weight->mapped;
    weight->tensor->strides[2] = weight->size;
}

// Finish with the current layer, and turn to another or to none.
static void turn_to(struct cache *cache, struct layer *next) {
    restore_product(cache);
    for (int n = 0; cache->current && n < cache->current->weight_count; n++) {
        reader_wait(&cache->reader, &cache->current->weights[n].pending);
        point_at_file(&cache->current->weights[n]);
    }
    pthread_mutex_lock(&cache->lock);
    cache->current = next;
    pthread_mutex_unlock(&cache->lock);
}

static void on_choice(struct cache *cache, struct layer *layer, struct tensor *choice) {
    int used = choice->sizes[0], tokens = choice->sizes[1];
    turn_to(cache, layer);
    if (cache->preference) prefer_cached(cache, choice);
    if (!tokens || !fetch_ids(cache, choice)) {
        turn_to(cache, NULL);
        return;
    }

    int chosen[MOST_EXPERTS] = {0};
    bool is_missing[MOST_EXPERTS];
    int needed = count_uses(layer, cache->ids, tokens, used, chosen);
    bool is_uploaded = cache->upload_batch && tokens >= cache->upload_batch;
    int capacity = make_room(cache, needed, is_uploaded);
    for (int e = 0; e < layer->experts; e++) {
        is_missing[e] = chosen[e] && layer->slot_of[e] == NONE;
        cache->counts.missed += is_missing[e];
        // A prompt's single use says little about the reply, and filling a slot would delay it.
        bool is_passing = cache->is_staged && tokens > 1 && chosen[e] == 1;
        if (is_missing[e] && !is_passing) admit(layer, e, capacity, chosen);
    }
    cache->counts.needed += needed;
    ask_for(cache, chosen, is_missing);

    cache->choice = choice;
    cache->slot_ids = (struct tensor){
        .type = choice->type,
        .sizes = {used, tokens, 1, 1},
        .strides = {4, 4 * used, 4 * used * tokens, 4 * used * tokens},
        .data = cache->ids,
    };
    for (int n = 0; n < used * tokens && !cache->is_staged; n++)
        cache->ids[n] = layer->slot_of[cache->ids[n]];
    // llama.cpp uploads a weight before it asks about the node that uses it.
    for (int n = 0; n < layer->weight_count && is_uploaded; n++) {
        reader_wait(&cache->reader, &layer->weights[n].pending);
        layer->weights[n].tensor->data = staged(cache, n);
    }
}

// If the node multiplies by the current layer's experts, wait for them and point it at them.
static bool on_product(struct cache *cache, struct tensor *node) {
    if (!cache->current || node->op != cache->ggml.mul_mat_id) return false;
    struct tensor *ids = node->sources[2];
    bool is_copy = !ids->op && strstr(ids->name, cache->choice->name); // from another device
    for (int n = 0; n < cache->current->weight_count; n++) {
        struct weight *weight = &cache->current->weights[n];
        if (weight->tensor != node->sources[0]) continue;
        point_at_file(weight);
        if (ids != cache->choice && !is_copy) return false;
        reader_wait(&cache->reader, &weight->pending);
        weight->tensor->data = cache->is_staged ? staged(cache, n) : slot_at(weight, 0);
        weight->tensor->strides[2] = cache->is_staged ? weight->size : weight->stride;
        cache->product = node, cache->product_ids = ids;
        node->sources[2] = &cache->slot_ids;
        return true;
    }
    return false;
}

static struct layer *layer_chosen_by(const struct cache *cache, const struct tensor *node) {
    if (strncmp(node->name, CHOICE, strlen(CHOICE))) return NULL;
    char *end;
    unsigned long number = strtoul(node->name + strlen(CHOICE), &end, 10);
    return *end || number >= MOST_LAYERS ? NULL : cache->layers[number];
}

// ggml asks whether to stop after a node, and calls again once it has computed one that we want.
bool experts_on_node(struct tensor *node, bool is_asking, struct cache *cache) {
    struct layer *layer = layer_chosen_by(cache, node);
    if (is_asking) {
        cache->is_observed = cache->observer && cache->observer(node, true, NULL);
        return layer || on_product(cache, node) || cache->is_observed;
    }
    restore_product(cache);
    if (layer) on_choice(cache, layer, node);
    return !cache->is_observed || cache->observer(node, false, NULL);
}

void experts_begin_batch(struct cache *cache, callback observer, float preference) {
    cache->observer = observer, cache->preference = preference;
    cache->counts = (struct counts){0}, cache->choice = NULL;
}

// Give the system back the memory that a large batch touched. It holds nothing between batches.
void experts_release_compute_buffer(struct cache *cache) {
    if (!cache->choice || cache->upload_batch) return; // beside a GPU, the buffer is pinned
    void *buffer = cache->choice->buffer;
    uintptr_t page = sysconf(_SC_PAGESIZE), base = (uintptr_t)cache->ggml.buffer_base(buffer);
    uintptr_t first = (base + page - 1) / page * page;
    uintptr_t end = (base + cache->ggml.buffer_size(buffer)) / page * page;
    if (first < end) madvise((void *)first, end - first, MADV_DONTNEED);
}

// Returns the error of a read, or 0. After one, no slot can be trusted.
int experts_end_batch(struct cache *cache, struct counts *counts) {
    turn_to(cache, NULL);
    *counts = cache->counts;
    cache->observer = NULL;
    int error = reader_take_error(&cache->reader);
    pthread_mutex_lock(&cache->lock);
    for (int n = 0; error && n < MOST_LAYERS; n++)
        if (cache->layers[n]) shrink(cache->layers[n], 0);
    if (cache->staging_life && !--cache->staging_life) release_staging(cache);
    pthread_mutex_unlock(&cache->lock);
    return error;
}

// Set the bytes that the slots and the staging area may take together.
void experts_resize(struct cache *cache, int64_t budget) {
    pthread_mutex_lock(&cache->lock);
    cache->budget = budget;
    fit_budget(cache, cache->current);
    pthread_mutex_unlock(&cache->lock);
}

// Return the bytes of the experts in slots, and with `all`, of the staging area too.
int64_t experts_held(struct cache *cache, bool all) {
    pthread_mutex_lock(&cache->lock);
    int64_t held = all ? staging_bytes(cache) : 0;
    for (int n = 0; n < MOST_LAYERS; n++) {
        struct layer *layer = cache->layers[n];
        for (int w = 0; layer && w < layer->weight_count; w++)
            held += layer->filled * layer->weights[w].size;
    }
    pthread_mutex_unlock(&cache->lock);
    return held;
}

// Add a layer's weights in the order in which its graph uses them. False if there is no memory.
bool experts_add(struct cache *cache, int number, struct tensor *tensor, int file, int64_t offset,
                 size_t alignment) {
    if (number >= MOST_LAYERS || tensor->sizes[2] > MOST_EXPERTS) return false;
    struct layer *layer = cache->layers[number];
    if (!layer) {
        if (!(cache->layers[number] = layer = calloc(1, sizeof *layer))) return false;
        layer->rank = cache->layer_count++, layer->experts = tensor->sizes[2];
        memset(layer->slot_of, NONE, sizeof layer->slot_of);
    }
    int index = layer->weight_count;
    if (index == MOST_WEIGHTS || layer->experts != tensor->sizes[2]) return false;
    size_t size = tensor->strides[2], stride = (offset % BLOCK + size + BLOCK - 1) / BLOCK * BLOCK;
    if (!cache->staging[index] && !(cache->staging[index] = reserve(cache->staging_size))) return false;
    char *slots = reserve(layer->experts * stride);
    if (!slots) return false;
    cache->slot_bytes += size;
    layer->weights[layer->weight_count++] = (struct weight){
        .tensor = tensor,
        .mapped = tensor->data,
        .file = file,
        .offset = offset,
        .alignment = alignment,
        .size = size,
        .stride = stride,
        .slots = slots,
    };
    return true;
}

void experts_free(struct cache *cache) {
    reader_stop(&cache->reader);
    for (int n = 0; n < MOST_LAYERS; n++) {
        struct layer *layer = cache->layers[n];
        for (int w = 0; layer && w < layer->weight_count; w++)
            munmap(layer->weights[w].slots, layer->experts * layer->weights[w].stride);
        free(layer);
    }
    for (int n = 0; n < MOST_WEIGHTS; n++)
        if (cache->staging[n]) munmap(cache->staging[n], cache->staging_size);
    free(cache->ids);
    free(cache);
}

// `largest` is the size of the largest tensor that will be added.
struct cache *experts_new(const struct ggml *ggml, size_t largest, int upload_batch) {
    struct cache *cache = calloc(1, sizeof *cache);
    if (!cache) return NULL;
    cache->ggml = *ggml, cache->staging_size = largest + 2 * BLOCK, cache->upload_batch = upload_batch;
    pthread_mutex_init(&cache->lock, NULL);
    if (reader_start(&cache->reader, MOST_WEIGHTS * MOST_EXPERTS)) return cache;
    experts_free(cache);
    return NULL;
}
