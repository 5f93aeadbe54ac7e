#include "reader.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// A direct read covers whole blocks, so it also writes a little before and after its target.
static int read_blocks(struct read read) {
    size_t before = read.offset % read.alignment, needed = before + read.size;
    size_t whole = (needed + read.alignment - 1) / read.alignment * read.alignment;
    for (size_t done = 0; done < needed;) {
        int64_t offset = read.offset - before + done;
        ssize_t count = pread(read.file, read.target - before + done, whole - done, offset);
        if (count < 0 && errno == EINTR) continue;
        if (count < 0) return errno;
        done += count;
        if (!count || (done < needed && done % read.alignment)) return FILE_ENDED;
    }
    return 0;
}

static void *work(void *argument) {
    struct reader *reader = argument;
    pthread_mutex_lock(&reader->lock);
    while (!reader->is_closing) {
        if (reader->first == reader->end) {
            pthread_cond_wait(&reader->has_work, &reader->lock);
            continue;
        }
        struct read read = reader->queue[reader->first++ % reader->room];
        int error = reader->error;
        pthread_mutex_unlock(&reader->lock);
        if (!error && read.file >= 0) error = read_blocks(read);
        if (!error && read.copy) memcpy(read.copy, read.target, read.size);
        pthread_mutex_lock(&reader->lock);
        if (!reader->error) reader->error = error;
        if (!--*read.pending) pthread_cond_broadcast(&reader->has_progress);
    }
    pthread_mutex_unlock(&reader->lock);
    return NULL;
}

bool reader_start(struct reader *reader, size_t room) {
    pthread_mutex_init(&reader->lock, NULL);
    pthread_cond_init(&reader->has_work, NULL);
    pthread_cond_init(&reader->has_progress, NULL);
    reader->room = room;
    reader->queue = calloc(room, sizeof *reader->queue);
    sigset_t all, usual; // signals are for Python's threads
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &usual);
    while (reader->queue && reader->thread_count < READERS &&
           !pthread_create(&reader->threads[reader->thread_count], NULL, work, reader))
        reader->thread_count++;
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
    return reader->thread_count > 0;
}

void reader_stop(struct reader *reader) {
    pthread_mutex_lock(&reader->lock);
    reader->is_closing = true;
    pthread_cond_broadcast(&reader->has_work);
    pthread_mutex_unlock(&reader->lock);
    for (int n = 0; n < reader->thread_count; n++) pthread_join(reader->threads[n], NULL);
    free(reader->queue);
}

void reader_add(struct reader *reader, struct read read) {
    pthread_mutex_lock(&reader->lock);
    reader->queue[reader->end++ % reader->room] = read;
    ++*read.pending;
    pthread_mutex_unlock(&reader->lock);
    pthread_cond_signal(&reader->has_work);
}

void reader_wait(struct reader *reader, const int *pending) {
    pthread_mutex_lock(&reader->lock);
    while (*pending) pthread_cond_wait(&reader->has_progress, &reader->lock);
    pthread_mutex_unlock(&reader->lock);
}

int reader_take_error(struct reader *reader) {
    pthread_mutex_lock(&reader->lock);
    int error = reader->error;
    reader->error = 0;
    pthread_mutex_unlock(&reader->lock);
    return error;
}
