#include "api/core/shared_memory.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static td_status check_object(const td_region *region, uint64_t end, td_error *error) {
    struct stat object;
    if (fstat(region->descriptor, &object) != 0 || !S_ISREG(object.st_mode))
        return td_fail(error, TD_INVALID, "'%s' is not a shared memory object", region->key);
    if (end > (uint64_t)object.st_size)
        return td_fail(error, TD_INVALID,
                       "region '%s' needs %" PRIu64 " bytes of '%s', which has %" PRId64,
                       region->name, end, region->key, (int64_t)object.st_size);
    return TD_OK;
}

td_status td_region_open(const char *name, const char *key, uint64_t offset, uint64_t size,
                         td_region **region, td_error *error) {
    if (!size || size > INT64_MAX || offset > INT64_MAX - size)
        return td_fail(error, TD_INVALID,
                       "a region needs at least one byte, and must end in range");
    td_region *self = malloc(sizeof *self + strlen(name) + strlen(key) + 2);
    if (!self)
        return td_fail_memory(error);
    char *name_copy = (char *)(self + 1), *key_copy = stpcpy(name_copy, name) + 1;
    memcpy(key_copy, key, strlen(key) + 1);
    /* shm_open follows no link, and takes no slash but at the start. */
    *self =
        (td_region){1, shm_open(key, O_RDWR | O_NONBLOCK, 0), offset, size, name_copy, key_copy};
    td_status status = self->descriptor >= 0
                           ? check_object(self, offset + size, error)
                           : td_fail(error, TD_INVALID, "cannot open shared memory '%.300s': %s",
                                     key, strerror(errno));
    if (status == TD_OK)
        *region = self;
    else
        td_region_release(self);
    return status;
}

void td_region_release(td_region *self) {
    if (!self || atomic_fetch_sub(&self->references, 1) != 1)
        return;
    if (self->descriptor >= 0)
        close(self->descriptor);
    free(self);
}

td_status td_span_option_set(td_span_request *span, td_string name, td_string value,
                             td_error *error) {
    bool is_size = td_text_is(name, "shared_memory_byte_size");
    if (td_text_is(name, "shared_memory_region")) {
        span->is_given = true;
        span->region = value;
    } else if ((is_size || td_text_is(name, "shared_memory_offset")) &&
               !td_text_to_unsigned(value, is_size ? &span->size : &span->offset)) {
        return td_fail(error, TD_INVALID, "'%.*s' is '%.*s'; expected a number of bytes",
                       TD_QUOTE(name), TD_QUOTE(value));
    }
    span->has_size |= is_size;
    return TD_OK;
}

td_status td_span_open(td_region_source *source, const td_span_request *request, td_span *span,
                       td_error *error) {
    if (!source)
        return td_fail(error, TD_UNSUPPORTED, TD_NO_SHARED_MEMORY);
    if (!request->has_size)
        return td_fail(error, TD_INVALID, "'shared_memory_region' needs 'shared_memory_byte_size'");
    td_region *region = source->find(source, request->region);
    if (!region)
        return td_fail(error, TD_INVALID, "no shared memory region '%.*s' is registered",
                       TD_QUOTE(request->region));
    if (request->size > region->size || request->offset > region->size - request->size) {
        td_error_set(error, TD_INVALID,
                     "%" PRIu64 " bytes at offset %" PRIu64 " pass the end of region '%s', which "
                     "has %" PRIu64,
                     request->size, request->offset, region->name, region->size);
        td_region_release(region);
        return TD_INVALID;
    }
    *span = (td_span){region, request->offset, request->size};
    return TD_OK;
}

static td_status fail_to_copy(const td_region *region, ssize_t result, td_error *error) {
    return td_fail(error, TD_INVALID, "cannot use shared memory region '%s': %s", region->name,
                   result ? strerror(errno) : "it has shrunk since it was registered");
}

td_status td_span_read(const td_span *span, void *into, td_error *error) {
    const td_region *region = span->region;
    for (size_t done = 0; done < span->size;) {
        ssize_t result = pread(region->descriptor, (char *)into + done, span->size - done,
                               (off_t)(region->offset + span->offset + done));
        if (result <= 0)
            return fail_to_copy(region, result, error);
        done += (size_t)result;
    }
    return TD_OK;
}

td_status td_span_write(const td_span *span, const void *bytes, size_t size, td_error *error) {
    const td_region *region = span->region;
    uint64_t start = region->offset + span->offset;
    if (size > span->size)
        return td_fail(error, TD_INVALID,
                       "it has %zu bytes, but 'shared_memory_byte_size' is %" PRIu64, size,
                       span->size);
    TD_TRY(check_object(region, start + size, error)); /* Writing would make it grow again. */
    for (size_t done = 0; done < size;) {
        ssize_t result = pwrite(region->descriptor, (const char *)bytes + done, size - done,
                                (off_t)(start + done));
        if (result <= 0)
            return fail_to_copy(region, result, error);
        done += (size_t)result;
    }
    return TD_OK;
}
