// llama.cpp's evaluation callback, which has the chosen experts read before they are used.
//
// The graph stops at each router's choice, and the missing experts begin to be read. It stops
// again at each multiplication by the experts, which waits for its own weight only, and is then
// pointed at the cache's slots. A batch that needs more experts than there are slots, or that a
// GPU will compute, gets them in a staging area that has the file's layout.
//
// At all other times a weight points at a mapping of the file. So whatever this callback does
// not recognise is slow, and never wrong.

#include <stdlib.h>
#include <string.h>

#include "cache.h"

enum { UPLOAD_PADDING = 512 };
static const char CHOICE[] = "ffn_moe_topk-";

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

// llama.cpp uploads a weight before it asks about the node that uses it. It also copies a little
// past each expert, which must hold no NaN.
static void prepare_upload(struct cache *cache, const int *chosen) {
    struct layer *layer = cache->current;
    for (int n = 0; n < layer->weight_count; n++) {
        struct weight *weight = &layer->weights[n];
        reader_wait(&cache->reader, &weight->pending);
        char *data = weight->tensor->data = staged(cache, n);
        size_t padding = weight->size < UPLOAD_PADDING ? weight->size : UPLOAD_PADDING;
        for (int e = 1; e < layer->experts; e++)
            if (!chosen[e]) memset(data + e * weight->size, 0, padding);
    }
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
    if (is_uploaded) prepare_upload(cache, chosen);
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
    release(cache->ggml.buffer_base(buffer), cache->ggml.buffer_size(buffer));
}

// Returns the error of a read, or 0.
int experts_end_batch(struct cache *cache, struct counts *counts) {
    turn_to(cache, NULL);
    *counts = cache->counts;
    cache->observer = NULL;
    int error = reader_take_error(&cache->reader);
    after_batch(cache, error != 0);
    return error;
}
