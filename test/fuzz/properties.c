/* SPDX-License-Identifier: BSD-3-Clause */

#include "properties.h"

#include <utils/cuda/cuda_util.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(_condition) require(_condition, #_condition)

/* Sums in this type cannot wrap, so they check the parsers' own arithmetic. */
typedef unsigned __int128 wide_t;

static void require(bool holds, const char *text)
{
    if (!holds) {
        fprintf(stderr, "a parser broke its promise: %s\n", text);
        abort();
    }
}

static bool is_range(uint64_t address, uint64_t length)
{
    return (length > 0) && ((wide_t)address + length <= UINT64_MAX);
}

static bool is_inside(uint64_t address, uint64_t length, uint64_t outer,
                      uint64_t outer_length)
{
    return (address >= outer) &&
           ((wide_t)address + length <= (wide_t)outer + outer_length);
}

uct_cuda_pool_parse_t check_key(const uint8_t *data, size_t size)
{
    uct_cuda_pool_key_t key;
    uct_cuda_pool_parse_t result = uct_cuda_pool_key_parse(data, size, &key);

    REQUIRE((result == UCT_CUDA_POOL_PARSE_UNKNOWN_VERSION) ==
            ((size > 0) && (data[0] != UCT_CUDA_POOL_KEY_VERSION)));
    if (result != UCT_CUDA_POOL_PARSE_OK) {
        return result;
    }

    REQUIRE(size == sizeof(key));
    if (key.flags &
        (UCT_CUDA_POOL_KEY_IMPORTABLE | UCT_CUDA_POOL_KEY_RELAYABLE)) {
        REQUIRE((key.kind >= CUDA_UTIL_KIND_PLAIN) &&
                (key.kind <= CUDA_UTIL_KIND_VMM));
        REQUIRE((key.extent_count > 0) &&
                (key.extent_count <= UCT_CUDA_POOL_MAX_CHUNKS));
        REQUIRE(is_range(key.ticket.address, key.ticket.length));
        REQUIRE(is_range(key.first_address, key.first_size));
        REQUIRE(is_inside(key.ticket.address, 1, key.first_address,
                          key.first_size));
    }

    /* What the importer maps must cover all that the key lets it copy. */
    if (key.flags & UCT_CUDA_POOL_KEY_IMPORTABLE) {
        REQUIRE((key.kind == CUDA_UTIL_KIND_VMM) ?
                        is_inside(key.ticket.address, key.ticket.length,
                                  key.handles.vmm.reservation,
                                  key.handles.vmm.reservation_size) :
                        is_inside(key.ticket.address, key.ticket.length,
                                  key.first_address, key.first_size));
    }
    return result;
}

static void check_copy(const uct_cuda_pool_message_t *message)
{
    const uct_cuda_pool_header_t *header = &message->header;
    bool is_inline = header->flags & UCT_CUDA_POOL_COPY_INLINE;
    wide_t total   = 0;

    REQUIRE(header->count <= UCT_CUDA_POOL_MAX_MOVES);
    REQUIRE(is_inline ||
            (check_key((const uint8_t *)message->key, sizeof(*message->key)) ==
             UCT_CUDA_POOL_PARSE_OK));
    for (uint32_t i = 0; i < header->count; ++i) {
        const uct_cuda_pool_move_t *move = &message->moves[i];

        REQUIRE(is_inside(move->owner_address, move->length,
                          header->ticket.address, header->ticket.length));
        REQUIRE(is_inline || is_inside(move->initiator_address, move->length,
                                       message->key->ticket.address,
                                       message->key->ticket.length));
        total += move->length;
    }

    if (is_inline) {
        REQUIRE(total <= UCT_CUDA_POOL_MAX_PAYLOAD);
        REQUIRE((header->flags & UCT_CUDA_POOL_COPY_GET) ||
                (total == message->payload_size));
    }
}

static void check_accepted(const uint8_t *packet, size_t size,
                           const uct_cuda_pool_message_t *message)
{
    const uct_cuda_pool_header_t *header = &message->header;
    const uint8_t *records               = message->records;
    uct_cuda_pool_parts_t parts;

    REQUIRE(size <= UCT_CUDA_POOL_MESSAGE_MAX);
    REQUIRE(header->type < UCT_CUDA_POOL_MSG_LAST);
    REQUIRE(records >= packet + sizeof(*header));
    REQUIRE(uct_cuda_pool_message_list_parts(message, &parts) == size);
    REQUIRE(records + parts.iov[2].iov_len == message->payload);
    REQUIRE(message->payload_size <= UCT_CUDA_POOL_MAX_PAYLOAD);
    REQUIRE(message->payload + message->payload_size == packet + size);

    if (header->type == UCT_CUDA_POOL_MSG_COPY) {
        check_copy(message);
    } else if (header->type == UCT_CUDA_POOL_MSG_EXPORTED) {
        REQUIRE(header->count <= UCT_CUDA_POOL_MAX_EXPORTS);
    } else {
        REQUIRE(header->count <= UCT_CUDA_POOL_MAX_EXTENTS);
        for (uint32_t i = 0; i < header->count; ++i) {
            REQUIRE(is_range(message->extents[i].address,
                             message->extents[i].size));
        }
    }
}

uct_cuda_pool_parse_t check_message(const uint8_t *data, size_t size)
{
    /* An aligned copy with no slack, so that a sanitizer sees any overrun. */
    uint8_t *packet = malloc(size + (size == 0));
    uct_cuda_pool_message_t message;
    uct_cuda_pool_parse_t result;

    REQUIRE(packet != NULL);
    memcpy(packet, data, size);
    result = uct_cuda_pool_message_parse(packet, size, &message);
    REQUIRE((result == UCT_CUDA_POOL_PARSE_UNKNOWN_VERSION) ==
            ((size > 0) && (data[0] != UCT_CUDA_POOL_MESSAGE_VERSION)));
    if (result == UCT_CUDA_POOL_PARSE_OK) {
        check_accepted(packet, size, &message);
    }

    free(packet);
    return result;
}
