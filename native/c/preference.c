#include <math.h>
#include <string.h>

#include "cache.h"

static const char RANKING[] = "ffn_moe_argsort-";

// Cache-conditional routing (Skliar et al., 2024): a cached expert's score gains a share of the
// scores' range. The router's best choices stay, and so do its weights.
void prefer_cached(struct cache *cache, struct tensor *choice) {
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
            if (!isfinite(scores[e])) continue; // its group of experts was not chosen
            lowest = fminf(lowest, scores[e]), highest = fmaxf(highest, scores[e]);
        }
        float bonus = cache->preference * (highest - lowest);
        for (int e = 0; e < experts; e++) scores[e] += is_cached[e] * bonus;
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
