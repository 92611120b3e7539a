#include "server/observe/log_writer.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"

enum { BUFFER_BYTES = 1 << 20, FLUSH_NS = 500000000, FLUSH_CHECK_US = 200 };

static struct {
    bool has_thread;
    pthread_mutex_t lock;
    pthread_cond_t filled;
    size_t first, size; /* Of the ring's bytes that wait, or are being written. */
} writer = {.lock = PTHREAD_MUTEX_INITIALIZER, .filled = PTHREAD_COND_INITIALIZER};

static char ring[BUFFER_BYTES];

/* Gives how many bytes are done with: all of them, if they can never be written. */
static size_t write_some(const char *bytes, size_t size) {
    ssize_t written = write(STDERR_FILENO, bytes, size);
    if (written >= 0)
        return (size_t)written;
    if (errno != EAGAIN)
        return errno == EINTR ? 0 : size;
    poll(&(struct pollfd){STDERR_FILENO, POLLOUT, 0}, 1, -1);
    return 0;
}

static void *write_lines(void *unused) {
    pthread_setname_np(pthread_self(), "tensord-log");
    pthread_mutex_lock(&writer.lock);
    for (;;) {
        while (!writer.size)
            pthread_cond_wait(&writer.filled, &writer.lock);
        size_t first = writer.first, size = TD_MIN(writer.size, BUFFER_BYTES - first);
        pthread_mutex_unlock(&writer.lock);
        size = write_some(ring + first, size);
        pthread_mutex_lock(&writer.lock);
        writer.size -= size;
        /* Starting over keeps most of the ring untouched while the reader keeps up. */
        writer.first = writer.size ? (first + size) % BUFFER_BYTES : 0;
    }
    return unused;
}

void td_log_writer_start(void) {
    struct stat target;
    pthread_t thread;
    if (fstat(STDERR_FILENO, &target) != 0 || S_ISREG(target.st_mode))
        return;
    writer.has_thread = pthread_create(&thread, NULL, write_lines, NULL) == 0;
    if (writer.has_thread)
        pthread_detach(thread);
}

bool td_log_writer_put(td_string line) {
    if (!writer.has_thread) {
        while (line.size)
            line = td_text_after(line, write_some(line.data, line.size));
        return true;
    }
    pthread_mutex_lock(&writer.lock);
    bool fits = line.size <= BUFFER_BYTES - writer.size;
    if (fits) {
        size_t end = (writer.first + writer.size) % BUFFER_BYTES;
        size_t part = TD_MIN(line.size, BUFFER_BYTES - end);
        memcpy(ring + end, line.data, part);
        memcpy(ring, line.data + part, line.size - part);
        writer.size += line.size;
    }
    pthread_mutex_unlock(&writer.lock);
    pthread_cond_signal(&writer.filled);
    return fits;
}

static bool is_empty(void) {
    pthread_mutex_lock(&writer.lock);
    size_t size = writer.size;
    pthread_mutex_unlock(&writer.lock);
    return size == 0;
}

void td_log_writer_flush(void) {
    for (uint64_t end_ns = td_now_ns() + FLUSH_NS; !is_empty() && td_now_ns() < end_ns;)
        usleep(FLUSH_CHECK_US);
}
