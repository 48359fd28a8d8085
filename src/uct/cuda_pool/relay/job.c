/* SPDX-License-Identifier: BSD-3-Clause */

#include "job.h"

#include <cuda_pool/share/survey.h>

#include <ucs/sys/math.h>

static void on_copied(uct_completion_t *comp)
{
}

static bool is_get(const uct_cuda_pool_job_t *job)
{
    return job->request.header.flags & UCT_CUDA_POOL_COPY_GET;
}

/* What has been vouched for in the key's registration: maybe an empty range. */
static uct_cuda_pool_ticket_t *find_voucher(uct_cuda_pool_vouchers_t *vouchers,
                                            const uct_cuda_pool_key_t *key)
{
    size_t slot =
            key->ticket.registration % ucs_static_array_size(vouchers->slots);
    uct_cuda_pool_ticket_t *voucher = &vouchers->slots[slot].ticket;

    if ((vouchers->slots[slot].owner != key->owner) || (voucher->length == 0) ||
        (voucher->registration != key->ticket.registration) ||
        (memcmp(voucher->secret, key->ticket.secret, sizeof(voucher->secret)) !=
         0)) {
        vouchers->slots[slot].owner = key->owner;
        *voucher                    = key->ticket;
        voucher->length             = 0;
    }

    return voucher;
}

/* A registration is one range, so it holds what lies between two of its keys.
 */
static void extend_voucher(uct_cuda_pool_ticket_t *voucher,
                           const uct_cuda_pool_ticket_t *ticket)
{
    uint64_t end = ucs_max(voucher->address + voucher->length,
                           ticket->address + ticket->length);

    voucher->address = ucs_min(voucher->address, ticket->address);
    voucher->length  = end - voucher->address;
}

/* UCS_ERR_UNREACHABLE asks the initiator to try again through other memory. */
static ucs_status_t import_partner(uct_cuda_pool_job_t *job,
                                   uct_cuda_pool_vouchers_t *vouchers)
{
    const uct_cuda_pool_ticket_t *ticket = &job->request.key->ticket;
    uct_cuda_pool_ticket_t *voucher = find_voucher(vouchers, job->request.key);
    const uct_cuda_pool_move_t *move;
    uct_cuda_pool_cause_t cause;

    job->partner = uct_cuda_pool_rkey_create(job->request.key);
    job->view    = (job->partner == NULL) ?
                           NULL :
                           uct_cuda_pool_rkey_view(job->partner, job->context);
    if ((job->view == NULL) || !job->partner->peer->is_connected) {
        return UCS_ERR_UNREACHABLE;
    }

    /* Only its owner says which memory a key maps to. */
    job->partner->key.flags &= ~UCT_CUDA_POOL_KEY_HAS_LEGACY_HANDLE;
    job->partner->needs_check = !uct_cuda_pool_range_holds(
            voucher->address, voucher->length, ticket->address, ticket->length);
    ucs_carray_for_each(move, job->request.moves, job->request.header.count)
    {
        if (!uct_cuda_pool_view_is_ready(job->partner, job->view,
                                         move->initiator_address,
                                         move->length) &&
            (uct_cuda_pool_import(job->partner, job->view,
                                  move->initiator_address, move->length,
                                  &cause) != UCS_OK)) {
            return UCS_ERR_UNREACHABLE;
        }
    }

    if (!job->partner->needs_check) {
        extend_voucher(voucher, ticket);
    }

    return UCS_OK;
}

static ucs_status_t prepare(uct_cuda_pool_job_t *job,
                            uct_cuda_pool_vouchers_t *vouchers)
{
    const uct_cuda_pool_header_t *header = &job->request.header;
    uct_cuda_pool_region_t *region =
            uct_cuda_pool_region_acquire(&header->ticket);
    uct_cuda_pool_context_t *known;

    if (region == NULL) {
        return UCS_ERR_REJECTED;
    }

    known = region->context;
    uct_cuda_pool_region_release(region);
    job->context = uct_cuda_pool_context_confirm(known, header->ticket.address);
    if (job->context == NULL) {
        return UCS_ERR_INVALID_ADDR;
    }

    return (header->flags & UCT_CUDA_POOL_COPY_INLINE) ?
                   UCS_OK :
                   import_partner(job, vouchers);
}

void uct_cuda_pool_job_prepare(uct_cuda_pool_job_t *job,
                               uct_cuda_pool_vouchers_t *vouchers)
{
    job->partner = NULL;
    job->region  = NULL;
    job->reply   = (uct_cuda_pool_message_t){
              .header  = {.type     = UCT_CUDA_POOL_MSG_COPIED,
                          .sequence = job->request.header.sequence},
              .payload = job->request.payload};
    job->comp = (uct_completion_t){on_copied, 1, prepare(job, vouchers)};
}

static ucs_status_t post_copies(uct_cuda_pool_job_t *job,
                                uct_cuda_pool_crew_t *crew, bool is_mixed)
{
    uct_cuda_pool_queue_t *queue = uct_cuda_pool_copier_queue(
            &crew->copier, job->context, job->partner->gpu_tag);
    uct_cuda_pool_op_t op = {.rkey          = job->partner,
                             .context       = job->context,
                             .comp          = &job->comp,
                             .is_get        = !is_get(job),
                             .is_for_driver = is_mixed};
    const uct_cuda_pool_move_t *move;

    if (queue == NULL) {
        return UCS_ERR_UNREACHABLE;
    }

    ucs_carray_for_each(move, job->request.moves, job->request.header.count)
    {
        op.local  = move->owner_address;
        op.remote = move->initiator_address;
        op.length = move->length;
        if (uct_cuda_pool_direct_post(queue, job->view, &crew->account, &op) !=
            UCS_OK) {
            return UCS_ERR_UNREACHABLE;
        }

        ++job->comp.count;
    }

    return UCS_OK;
}

static ucs_status_t start(uct_cuda_pool_job_t *job, uct_cuda_pool_crew_t *crew)
{
    const uct_cuda_pool_ticket_t *ticket = &job->request.header.ticket;
    uct_cuda_pool_survey_t survey;
    uct_cuda_pool_load_t load = {.request = &job->request,
                                 .context = job->context,
                                 .comp    = &job->comp};

    job->region = uct_cuda_pool_region_acquire(ticket);
    if (job->region == NULL) {
        return UCS_ERR_REJECTED;
    }

    uct_cuda_pool_survey(ticket->address, ticket->length, &survey);
    if (!survey.is_on_one_gpu || (survey.fingerprint != ticket->fingerprint)) {
        return UCS_ERR_INVALID_ADDR;
    }

    load.is_for_driver = (survey.cause == UCT_CUDA_POOL_CAUSE_MIXED);
    if (job->partner != NULL) {
        return post_copies(job, crew, load.is_for_driver);
    }

    ++job->comp.count;
    uct_cuda_pool_loader_add(&crew->loader, &load);
    return UCS_OK;
}

void uct_cuda_pool_job_start(uct_cuda_pool_job_t *job,
                             uct_cuda_pool_crew_t *crew)
{
    if (job->comp.status == UCS_OK) {
        uct_completion_update_status(&job->comp, start(job, crew));
    }
}

void uct_cuda_pool_job_finish(uct_cuda_pool_job_t *job)
{
    if (job->region != NULL) {
        uct_cuda_pool_region_release(job->region);
    }

    if (job->partner != NULL) {
        uct_cuda_pool_guard_release(&job->partner->guard);
    }

    /* A get has no payload, so its reply's takes that place in the packet. */
    if ((job->comp.status == UCS_OK) && (job->partner == NULL) && is_get(job)) {
        job->reply.payload_size = uct_cuda_pool_payload_size(&job->request);
    }

    job->reply.header.status = job->comp.status;
}
