/* SPDX-License-Identifier: BSD-3-Clause */

#include "session.h"
#include "descriptor.h"

#include <cuda_pool/base/log.h>
#include <cuda_pool/share/kind.h>
#include <cuda_pool/share/region.h>
#include <cuda_pool/share/survey.h>

KHASH_IMPL(leases, khint64_t, uct_cuda_pool_extent_t, 1, kh_int64_hash_func,
           kh_int64_hash_equal)

typedef struct {
    uct_cuda_pool_message_t message;
    uct_cuda_pool_fds_t fds;
    union {
        uct_cuda_pool_extent_t extents[UCT_CUDA_POOL_MAX_EXTENTS];
        uct_cuda_pool_export_t exports[UCT_CUDA_POOL_MAX_EXPORTS];
    };
} reply_t;

static ucs_status_t describe(const uct_cuda_pool_header_t *request,
                             reply_t *reply)
{
    const uct_cuda_pool_ticket_t *ticket = &request->ticket;

    if (request->argument < ticket->address) {
        return UCS_ERR_REJECTED;
    }

    reply->message.header.count = uct_cuda_pool_survey_list(
            request->argument, ticket->address + ticket->length,
            UCT_CUDA_POOL_MAX_EXTENTS, reply->extents);
    return UCS_OK;
}

static CUresult lease(uct_cuda_pool_session_t *session,
                      const uct_cuda_pool_extent_t *extent)
{
    int outcome;
    khiter_t entry =
            kh_put(leases, &session->leases, extent->buffer_id, &outcome);

    if (outcome == UCS_KH_PUT_FAILED) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }

    kh_value(&session->leases, entry) = *extent;
    return CUDA_SUCCESS;
}

static CUresult export_handles(const cuda_util_pointer_t *pointer,
                               uint8_t flags, uct_cuda_pool_export_t *record,
                               uct_cuda_pool_fds_t *fds)
{
    const uct_cuda_pool_kind_t *kind = uct_cuda_pool_kind(pointer->kind);
    uct_cuda_pool_export_args_t args = {
            .type      = (pointer->handle_types & CUDA_UTIL_HANDLE_FD) ?
                                 CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR :
                                 CU_MEM_HANDLE_TYPE_FABRIC,
            .with_pool = flags & UCT_CUDA_POOL_EXPORT_WITH_POOL,
            .handles   = &record->handles,
            .fd        = -1};
    CUresult result;

    if (kind->check(pointer) != UCT_CUDA_POOL_CAUSE_NONE) {
        return CUDA_ERROR_NOT_SUPPORTED;
    }

    uct_cuda_pool_fd_lock();
    result = kind->export_extent(pointer, &args);
    if ((result == CUDA_SUCCESS) && (args.fd >= 0)) {
        record->has_fd = uct_cuda_pool_fd_track(args.fd) >= 0;
        result = record->has_fd ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
    }
    uct_cuda_pool_fd_unlock();

    if (record->has_fd) {
        fds->fd[fds->count++] = args.fd;
    }

    return uct_cuda_pool_log_result(UCS_LOG_LEVEL_DIAG, "exporting a buffer",
                                    result);
}

static ucs_status_t export_extents(uct_cuda_pool_session_t *session,
                                   const uct_cuda_pool_message_t *request,
                                   reply_t *reply)
{
    const uct_cuda_pool_header_t *header = &request->header;
    const uct_cuda_pool_extent_t *extent;
    uct_cuda_pool_export_t *record;
    cuda_util_pointer_t pointer;

    ucs_carray_for_each(extent, request->extents, header->count)
    {
        if (!uct_cuda_pool_ranges_overlap(extent->address, extent->size,
                                          header->ticket.address,
                                          header->ticket.length)) {
            return UCS_ERR_REJECTED;
        }
    }

    ucs_carray_for_each(extent, request->extents, header->count)
    {
        record  = &reply->exports[reply->message.header.count++];
        *record = (uct_cuda_pool_export_t){
                .is_gone = !uct_cuda_pool_survey_finds(extent, &pointer)};
        if (record->is_gone) {
            continue;
        }

        record->result = lease(session, extent);
        if ((record->result == CUDA_SUCCESS) &&
            !(header->flags & UCT_CUDA_POOL_EXPORT_NO_HANDLES)) {
            record->result = export_handles(&pointer, header->flags, record,
                                            &reply->fds);
        }
    }

    reply->message.header.argument = uct_cuda_pool_region_epoch;
    return UCS_OK;
}

/* Never waits: an importer that does not read its replies loses its session. */
static ucs_status_t send_reply(const uct_cuda_pool_session_t *session,
                               reply_t *reply)
{
    ucs_status_t status = uct_cuda_pool_socket_send(
            session->requests, &reply->message, &reply->fds, 0);

    /* The kernel limits descriptors in flight. Without them, we do the copy. */
    if ((status == UCS_ERR_IO_ERROR) && (reply->fds.count > 0)) {
        status = uct_cuda_pool_socket_send(session->requests, &reply->message,
                                           NULL, 0);
    }

    uct_cuda_pool_fds_close(&reply->fds);
    return status;
}

ucs_status_t uct_cuda_pool_session_serve(uct_cuda_pool_session_t *session,
                                         const uct_cuda_pool_message_t *request)
{
    bool is_export      = (request->header.type == UCT_CUDA_POOL_MSG_EXPORT);
    ucs_status_t status = UCS_ERR_REJECTED;
    uct_cuda_pool_region_t *region;
    reply_t reply;

    if (!is_export && (request->header.type != UCT_CUDA_POOL_MSG_DESCRIBE)) {
        return UCS_ERR_UNSUPPORTED;
    }

    reply.fds.count = 0;
    reply.message   = (uct_cuda_pool_message_t){
              .header  = {.type     = is_export ? UCT_CUDA_POOL_MSG_EXPORTED :
                                                  UCT_CUDA_POOL_MSG_EXTENTS,
                          .sequence = request->header.sequence},
              .records = reply.extents};

    region = uct_cuda_pool_region_acquire(&request->header.ticket);
    if (region != NULL) {
        status = is_export ? export_extents(session, request, &reply) :
                             describe(&request->header, &reply);
        uct_cuda_pool_region_release(region);
    }

    reply.message.header.status = status;
    return send_reply(session, &reply);
}

/* A lease ends only once its notice is sent, so a slow reader misses none. */
static bool send_gone(uct_cuda_pool_session_t *session,
                      uct_cuda_pool_message_t *notice)
{
    khash_t(leases) *leases = &session->leases;
    ucs_status_t status =
            uct_cuda_pool_socket_send(session->notices, notice, NULL, 0);

    while ((status == UCS_OK) && (notice->header.count > 0)) {
        kh_del(leases, leases,
               kh_get(leases, leases,
                      notice->extents[--notice->header.count].buffer_id));
    }

    return status == UCS_OK;
}

void uct_cuda_pool_session_check_leases(uct_cuda_pool_session_t *session)
{
    uct_cuda_pool_extent_t gone[UCT_CUDA_POOL_MAX_EXTENTS];
    uct_cuda_pool_message_t notice = {.header.type = UCT_CUDA_POOL_MSG_GONE,
                                      .extents     = gone};
    khash_t(leases) *leases        = &session->leases;
    cuda_util_pointer_t pointer;

    for (khiter_t i = kh_begin(leases); i != kh_end(leases); ++i) {
        if (kh_exist(leases, i) &&
            !uct_cuda_pool_survey_finds(&kh_value(leases, i), &pointer)) {
            gone[notice.header.count++] = kh_value(leases, i);
        }

        if ((notice.header.count == UCT_CUDA_POOL_MAX_EXTENTS) &&
            !send_gone(session, &notice)) {
            return;
        }
    }

    if (notice.header.count > 0) {
        send_gone(session, &notice);
    }
}

bool uct_cuda_pool_session_has_lease_in(uct_cuda_pool_session_t *session,
                                        uint64_t address, uint64_t length)
{
    khash_t(leases) *leases = &session->leases;

    for (khiter_t i = kh_begin(leases); i != kh_end(leases); ++i) {
        if (kh_exist(leases, i) &&
            uct_cuda_pool_ranges_overlap(kh_value(leases, i).address,
                                         kh_value(leases, i).size, address,
                                         length)) {
            return true;
        }
    }

    return false;
}

void uct_cuda_pool_session_forget_leases(uct_cuda_pool_session_t *session)
{
    kh_destroy_inplace(leases, &session->leases);
}
