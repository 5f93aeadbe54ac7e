// The cache's memory: its slots and its staging area, its budget, and which experts it keeps.

#include "cache.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { STAGING_LIFE = 8 }; // batches that do not need the staging area, before it becomes slots
static const float DECAY = 0.95f; // of a use's weight, with each later token

static char *reserve(size_t size) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (memory == MAP_FAILED) return NULL;
#ifdef MADV_HUGEPAGE
    madvise(memory, size, MADV_HUGEPAGE); // a disk fills contiguous memory fastest
#endif
    return memory;
}

// Give the whole pages of a range back to the system.
void release(void *start, size_t size) {
    uintptr_t page = sysconf(_SC_PAGESIZE);
    uintptr_t first = ((uintptr_t)start + page - 1) / page * page;
    uintptr_t end = ((uintptr_t)start + size) / page * page;
    if (first < end) madvise((void *)first, end - first, MADV_DONTNEED);
}

char *slot_at(const struct weight *weight, int slot) {
    return weight->slots + slot * weight->stride + weight->offset % BLOCK;
}

char *staged(const struct cache *cache, int index) {
    return cache->staging[index] + cache->current->weights[index].offset % BLOCK;
}

static void shrink(struct layer *layer, int slots) {
    if (layer->filled <= slots) return;
    for (int n = 0; n < layer->weight_count; n++) {
        struct weight *weight = &layer->weights[n];
        release(weight->slots + slots * weight->stride, (layer->experts - slots) * weight->stride);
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
        release(cache->staging[n], cache->staging_size);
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
int make_room(struct cache *cache, int needed, bool is_uploaded) {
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

// Add each token's experts to their uses, and count them in `chosen`. Returns how many differ.
int count_uses(struct layer *layer, const int32_t *ids, int tokens, int used, int *chosen) {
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

// Give an expert an empty slot, or else that of the least used one which is not needed now.
void admit(struct layer *layer, int expert, int capacity, const int *chosen) {
    int slot = NONE;
    if (layer->filled < capacity) {
        slot = layer->filled++;
    } else {
        float fewest = INFINITY;
        for (int other = 0; other < layer->filled; other++) {
            int holder = layer->expert_in[other];
            if (chosen[holder]) continue;
            if (layer->uses[holder] < fewest) slot = other, fewest = layer->uses[holder];
        }
        if (slot == NONE) return;
        layer->slot_of[layer->expert_in[slot]] = NONE;
    }
    layer->expert_in[slot] = expert;
    layer->slot_of[expert] = slot;
}

// After a read has failed, no slot can be trusted.
void after_batch(struct cache *cache, bool has_failed) {
    pthread_mutex_lock(&cache->lock);
    for (int n = 0; has_failed && n < MOST_LAYERS; n++)
        if (cache->layers[n]) shrink(cache->layers[n], 0);
    if (cache->staging_life && !--cache->staging_life) release_staging(cache);
    pthread_mutex_unlock(&cache->lock);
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
    if (!cache->staging[index]) cache->staging[index] = reserve(cache->staging_size);
    char *slots = cache->staging[index] ? reserve(layer->experts * stride) : NULL;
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
    cache->ggml = *ggml, cache->upload_batch = upload_batch;
    cache->staging_size = largest + 2 * BLOCK;
    pthread_mutex_init(&cache->lock, NULL);
    if (reader_start(&cache->reader, MOST_WEIGHTS * MOST_EXPERTS)) return cache;
    experts_free(cache);
    return NULL;
}
