/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * What crosses the agent's socket. A message is one packet: a header, a key in
 * a COPY, `count` records, and in some a payload. A connection opens with HELLO
 * or RELAY_HELLO; a reply repeats its request's sequence number.
 */

#ifndef UCT_CUDA_POOL_MESSAGE_H
#define UCT_CUDA_POOL_MESSAGE_H

#include "key.h"

#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif

#define UCT_CUDA_POOL_MESSAGE_VERSION 1

#define UCT_CUDA_POOL_MAX_EXTENTS 1024U /* per message */
#define UCT_CUDA_POOL_MAX_EXPORTS 32U   /* and as many descriptors */
#define UCT_CUDA_POOL_MAX_MOVES   2048U
#define UCT_CUDA_POOL_MAX_PAYLOAD 65536U

/*
 * In seconds. An importer starts no copy without having looked for notices
 * within the first time. So an owner that has heard nothing for the second can
 * go on: the importer is stopped, and will read them before it copies again.
 */
#define UCT_CUDA_POOL_NOTICE_MAX_AGE 0.01
#define UCT_CUDA_POOL_MAX_SILENCE    0.05

/* The type of a reply follows that of its request. */
typedef enum {
    /*
     * Carries a socket for GONE, REVOKE and ANSWER; `argument` may be its id.
     */
    UCT_CUDA_POOL_MSG_HELLO,
    /* Asks for the extents under the ticket, from `argument` on. */
    UCT_CUDA_POOL_MSG_DESCRIBE,
    UCT_CUDA_POOL_MSG_EXTENTS,
    /* Asks for handles to these extents, and for word when they are freed. */
    UCT_CUDA_POOL_MSG_EXPORT,
    /* `argument` is the owner's epoch. */
    UCT_CUDA_POOL_MSG_EXPORTED,
    /* Extents in these ranges, up to these buffer ids, have been freed. */
    UCT_CUDA_POOL_MSG_GONE,
    /* The ticket's registration is invalid; `argument` is the new epoch. */
    UCT_CUDA_POOL_MSG_REVOKE,
    /* The importer's answer to notices, up to `sequence` and that epoch. */
    UCT_CUDA_POOL_MSG_ANSWER,
    /*
     * May carry a mailbox. Within a session, a new connection comes before it.
     */
    UCT_CUDA_POOL_MSG_RELAY_HELLO,
    /* Asks the owner to copy between the ticket's range and the key's. */
    UCT_CUDA_POOL_MSG_COPY,
    /* After a refusal, `argument` may give its cause. */
    UCT_CUDA_POOL_MSG_COPIED,
    /* Wakes an owner whose mailbox asks for that. It has no reply. */
    UCT_CUDA_POOL_MSG_WAKE,
    UCT_CUDA_POOL_MSG_LAST
} uct_cuda_pool_message_type_t;

enum {
    UCT_CUDA_POOL_EXPORT_WITH_POOL  = 1 << 0, /* the pool's handle too */
    UCT_CUDA_POOL_EXPORT_NO_HANDLES = 1 << 1, /* only the word of a free */
    UCT_CUDA_POOL_COPY_GET          = 1 << 2, /* out of the ticket's range */
    UCT_CUDA_POOL_COPY_INLINE       = 1 << 3, /* payloads replace the key */
    /* No extents: a new chunk of the same GPU, to see if that can be mapped. */
    UCT_CUDA_POOL_EXPORT_TRIAL = 1 << 4,
    /*
     * In HELLO, and then in each notice: the importer answers every notice at
     * once. Otherwise it answers only REVOKE, when it is done, and GONE must
     * name each extent exactly.
     */
    UCT_CUDA_POOL_ANSWERS_ALL = 1 << 5,
    /* It has read the notices, and has yet to finish with them. */
    UCT_CUDA_POOL_ANSWER_UNFINISHED = 1 << 6,
    /* Its owner sends or receives a message, and is waiting for the end. */
    UCT_CUDA_POOL_COPY_MESSAGE = 1 << 7
};

typedef struct {
    uint8_t version;
    uint8_t type;
    uint8_t flags;
    int8_t status; /* ucs_status_t */
    uint32_t count;
    uint64_t sequence;
    uint64_t argument;
    uct_cuda_pool_ticket_t ticket;
} uct_cuda_pool_header_t;

/* The record of EXPORTED. Descriptors come in the order of their records. */
typedef struct {
    int32_t result; /* CUresult */
    uint16_t is_gone;
    uint16_t has_fd;
    uct_cuda_pool_handles_t handles;
} uct_cuda_pool_export_t;

/* The record of COPY. Inline, the moves share the payload in their order. */
typedef struct {
    uint64_t owner_address;
    uint64_t initiator_address;
    uint64_t length;
} uct_cuda_pool_move_t;

#define UCT_CUDA_POOL_MESSAGE_MAX \
    (sizeof(uct_cuda_pool_header_t) + sizeof(uct_cuda_pool_key_t) + \
     (UCT_CUDA_POOL_MAX_MOVES * sizeof(uct_cuda_pool_move_t)) + \
     UCT_CUDA_POOL_MAX_PAYLOAD)

/* A message in parts. Parsing makes them point into the packet. */
typedef struct {
    uct_cuda_pool_header_t header;
    const uct_cuda_pool_key_t *key;
    union {
        const void *records;
        const uct_cuda_pool_extent_t *extents;
        const uct_cuda_pool_export_t *exports;
        const uct_cuda_pool_move_t *moves;
    };
    const uint8_t *payload;
    size_t payload_size;
} uct_cuda_pool_message_t;

/* The pieces of a message's packet, in order. */
typedef struct {
    uct_cuda_pool_header_t header; /* with the version filled in */
    struct iovec iov[4];
} uct_cuda_pool_parts_t;

/* Returns the size of the packet. */
size_t uct_cuda_pool_message_list_parts(const uct_cuda_pool_message_t *message,
                                        uct_cuda_pool_parts_t *parts);

/*
 * `packet` is aligned to 8 bytes. On success every count is within its limit,
 * no range wraps, and a COPY's moves lie inside its ticket and key or payload.
 */
uct_cuda_pool_parse_t
uct_cuda_pool_message_parse(const void *packet, size_t size,
                            uct_cuda_pool_message_t *message);

#ifdef __cplusplus
}
#endif

#endif
