// Threads that read experts from the disk, in the order in which they were asked for.
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { READERS = 4, FILE_ENDED = -1 };

struct read {
    int file;         // -1 if `target` holds the bytes already
    size_t alignment; // 1, unless the file is open for direct reads
    int64_t offset;
    size_t size;
    char *target;     // it equals `offset`, modulo the alignment
    char *copy;       // a second place for the bytes, or NULL
    int *pending;     // counts this read until it is done
};

struct reader {
    pthread_mutex_t lock;
    pthread_cond_t has_work, has_progress;
    pthread_t threads[READERS];
    int thread_count;
    struct read *queue;
    size_t room, first, end;
    bool is_closing;
    int error; // the first errno, or FILE_ENDED. Later reads are skipped until it is taken.
};

#pragma GCC visibility push(hidden)
// Start the threads. At most `room` reads may be pending. Returns false if none could start.
bool reader_start(struct reader *, size_t room);
void reader_stop(struct reader *);
void reader_add(struct reader *, struct read);
void reader_wait(struct reader *, const int *pending);
int reader_take_error(struct reader *);
#pragma GCC visibility pop
