/* SPDX-License-Identifier: BSD-3-Clause */

#include "mailbox.h"

#include <cuda_pool/base/descriptor.h>
#include <cuda_pool/base/log.h>

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* An owner that knows of no mailbox leaves it closed. */
enum {
    DOOR_CLOSED,
    DOOR_OPEN,
    DOOR_KNOCKED,
    DOOR_ASLEEP /* an initiator that does not know it takes it for closed */
};

enum {
    REPLY_AWAITED,
    REPLY_HERE,
    REPLY_BY_SOCKET
};

struct uct_cuda_pool_mailbox {
    _Atomic uint32_t door;
    _Atomic uint32_t reply;
    _Atomic uint64_t size;
    uint8_t packet[UCT_CUDA_POOL_MAILBOX_MAX_PAYLOAD + 4080];
    _Atomic uint32_t is_cancelled;
    _Atomic uint32_t is_copying;
};

static uct_cuda_pool_mailbox_t *fail(void)
{
    uct_cuda_pool_diag("a relay connection has no mailbox: %s",
                       strerror(errno));
    return NULL;
}

uct_cuda_pool_mailbox_t *uct_cuda_pool_mailbox_create(int *fd_p)
{
    uct_cuda_pool_fd_lock();
    *fd_p = uct_cuda_pool_fd_track(
            memfd_create("cuda_pool_mailbox", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    uct_cuda_pool_fd_unlock();

    return ((*fd_p >= 0) &&
            (ftruncate(*fd_p, sizeof(uct_cuda_pool_mailbox_t)) == 0) &&
            (fcntl(*fd_p, F_ADD_SEALS, F_SEAL_SHRINK) == 0)) ?
                   uct_cuda_pool_mailbox_map(*fd_p) :
                   fail();
}

uct_cuda_pool_mailbox_t *uct_cuda_pool_mailbox_map(int fd)
{
    int seals = fcntl(fd, F_GET_SEALS);
    struct stat file;
    void *memory;

    if ((seals < 0) || (fstat(fd, &file) != 0)) {
        return fail();
    }

    /* Past the end of the file, a read would kill the process. */
    if (!(seals & F_SEAL_SHRINK) ||
        (file.st_size < (off_t)sizeof(uct_cuda_pool_mailbox_t))) {
        uct_cuda_pool_diag("refused a mailbox that is short or could shrink");
        return NULL;
    }

    memory = mmap(NULL, sizeof(uct_cuda_pool_mailbox_t), PROT_READ | PROT_WRITE,
                  MAP_SHARED, fd, 0);
    return (memory == MAP_FAILED) ? fail() : memory;
}

void uct_cuda_pool_mailbox_unmap(uct_cuda_pool_mailbox_t *mailbox)
{
    if (mailbox != NULL) {
        munmap(mailbox, sizeof(*mailbox));
    }
}

static bool write_message(uct_cuda_pool_mailbox_t *mailbox,
                          const uct_cuda_pool_message_t *message)
{
    uint8_t *at = mailbox->packet;
    uct_cuda_pool_parts_t parts;
    size_t size = uct_cuda_pool_message_list_parts(message, &parts);

    if (size > sizeof(mailbox->packet)) {
        return false;
    }

    for (size_t i = 0; i < ucs_static_array_size(parts.iov); ++i) {
        if (parts.iov[i].iov_len > 0) {
            at = mempcpy(at, parts.iov[i].iov_base, parts.iov[i].iov_len);
        }
    }

    atomic_store_explicit(&mailbox->size, size, memory_order_relaxed);
    return true;
}

static bool change(_Atomic uint32_t *state, uint32_t from, uint32_t to)
{
    return atomic_compare_exchange_strong(state, &from, to);
}

bool uct_cuda_pool_mailbox_ask(uct_cuda_pool_mailbox_t *mailbox,
                               const uct_cuda_pool_message_t *request,
                               bool *is_asleep_p)
{
    uint32_t door = mailbox->door;

    if (((door != DOOR_OPEN) && (door != DOOR_ASLEEP)) ||
        !write_message(mailbox, request)) {
        return false;
    }

    atomic_store_explicit(&mailbox->reply, REPLY_AWAITED, memory_order_relaxed);
    if (!change(&mailbox->door, door, DOOR_KNOCKED)) {
        return false;
    }

    *is_asleep_p = (door == DOOR_ASLEEP);
    return true;
}

bool uct_cuda_pool_mailbox_is_answered(const uct_cuda_pool_mailbox_t *mailbox)
{
    return mailbox->reply == REPLY_HERE;
}

bool uct_cuda_pool_mailbox_stop_waiting(uct_cuda_pool_mailbox_t *mailbox)
{
    return atomic_exchange(&mailbox->reply, REPLY_BY_SOCKET) != REPLY_HERE;
}

/*
 * Each side writes its own word and then reads the other's, so one sees both.
 */
bool uct_cuda_pool_mailbox_cancel(uct_cuda_pool_mailbox_t *mailbox)
{
    mailbox->is_cancelled = true;
    return !mailbox->is_copying;
}

bool uct_cuda_pool_mailbox_begin_copies(uct_cuda_pool_mailbox_t *mailbox)
{
    mailbox->is_copying = true;
    return !mailbox->is_cancelled;
}

void uct_cuda_pool_mailbox_end_copies(uct_cuda_pool_mailbox_t *mailbox)
{
    atomic_store_explicit(&mailbox->is_copying, false, memory_order_release);
}

bool uct_cuda_pool_mailbox_open(uct_cuda_pool_mailbox_t *mailbox,
                                bool is_asleep)
{
    uint32_t wanted = is_asleep ? DOOR_ASLEEP : DOOR_OPEN;
    uint32_t door   = mailbox->door;

    return (door == wanted) ||
           ((door != DOOR_KNOCKED) && change(&mailbox->door, door, wanted));
}

bool uct_cuda_pool_mailbox_is_asked(const uct_cuda_pool_mailbox_t *mailbox)
{
    return mailbox->door == DOOR_KNOCKED;
}

bool uct_cuda_pool_mailbox_close(uct_cuda_pool_mailbox_t *mailbox)
{
    return atomic_exchange(&mailbox->door, DOOR_CLOSED) == DOOR_KNOCKED;
}

bool uct_cuda_pool_mailbox_answer(uct_cuda_pool_mailbox_t *mailbox,
                                  const uct_cuda_pool_message_t *reply)
{
    return write_message(mailbox, reply) &&
           change(&mailbox->reply, REPLY_AWAITED, REPLY_HERE);
}

ucs_status_t uct_cuda_pool_mailbox_read(const uct_cuda_pool_mailbox_t *mailbox,
                                        uct_cuda_pool_packet_t *packet,
                                        uct_cuda_pool_message_t *message)
{
    uint64_t size = mailbox->size;

    /* Parse a copy: the other side can write here at any time. */
    if ((size <= sizeof(mailbox->packet)) &&
        (uct_cuda_pool_message_parse(memcpy(packet, mailbox->packet, size),
                                     size,
                                     message) == UCT_CUDA_POOL_PARSE_OK)) {
        return UCS_OK;
    }

    uct_cuda_pool_diag("refused a malformed message in a mailbox");
    return UCS_ERR_UNSUPPORTED;
}
