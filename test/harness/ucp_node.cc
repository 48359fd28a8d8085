/* SPDX-License-Identifier: BSD-3-Clause */

#include "ucp_node.h"

#include <ostream>

namespace {

constexpr unsigned OLDEST_MINOR = 18;
constexpr ucp_tag_t TAG         = 1;
constexpr unsigned MESSAGE_ID   = 1;

void on_sent(void *request, ucs_status_t status, void *outstanding)
{
    ucp_request_free(request);
    static_cast<Outstanding *>(outstanding)->complete(status);
}

void on_received(void *request, ucs_status_t status, size_t length,
                 void *outstanding)
{
    on_sent(request, status, outstanding);
}

void on_tag_received(void *request, ucs_status_t status,
                     const ucp_tag_recv_info_t *info, void *outstanding)
{
    on_sent(request, status, outstanding);
}

void on_failure(void *arg, ucp_ep_h endpoint, ucs_status_t status)
{
    auto *node = static_cast<Node *>(arg);

    node->failure = status;
    ++node->failures;
}

/* Counts one more operation, which track() must follow. */
ucp_request_param_t begin_request(void *registration = nullptr)
{
    ucp_request_param_t param = {};

    param.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                         UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FIELD_FLAGS;
    param.cb.send   = on_sent;
    param.user_data = &Outstanding::of_this_thread();
    if (registration != nullptr) {
        param.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
        param.memh = static_cast<ucp_mem_h>(registration);
    }
    ++Outstanding::of_this_thread().count;
    return param;
}

void track(ucs_status_ptr_t request)
{
    if (!UCS_PTR_IS_PTR(request)) {
        Outstanding::of_this_thread().complete(UCS_PTR_RAW_STATUS(request));
    }
}

ucp_ep_h ep_of(Endpoint endpoint)
{
    return static_cast<ucp_ep_h>(endpoint);
}

ucp_rkey_h rkey_of(const RemoteKey &key)
{
    return static_cast<ucp_rkey_h>(key.handle);
}

} // namespace

std::ostream &operator<<(std::ostream &stream, Api api)
{
    static const char *const names[] = {"tag", "active message", "stream"};

    return stream << names[static_cast<int>(api)];
}

UcpNode::UcpNode(ucp_err_handling_mode_t error_mode, const UcpNode *sibling)
    : m_error_mode(error_mode), m_owns_context(sibling == nullptr)
{
    ucp_params_t params               = {};
    ucp_worker_params_t worker_params = {};
    ucp_am_handler_param_t handler    = {};

    params.field_mask =
            UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED;
    params.features = UCP_FEATURE_TAG | UCP_FEATURE_AM | UCP_FEATURE_STREAM |
                      UCP_FEATURE_RMA | UCP_FEATURE_WAKEUP;
    params.mt_workers_shared = 1;
    if (sibling == nullptr) {
        CHECK_OK(ucp_init_version(1, OLDEST_MINOR, &params, nullptr, &context));
    } else {
        context = sibling->context;
    }

    worker_params.field_mask  = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    worker_params.thread_mode = UCS_THREAD_MODE_MULTI;
    CHECK_OK(ucp_worker_create(context, &worker_params, &worker));

    handler.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                         UCP_AM_HANDLER_PARAM_FIELD_CB |
                         UCP_AM_HANDLER_PARAM_FIELD_ARG;
    handler.id  = MESSAGE_ID;
    handler.cb  = on_message;
    handler.arg = this;
    CHECK_OK(ucp_worker_set_am_recv_handler(worker, &handler));
}

UcpNode::~UcpNode()
{
    ucp_worker_destroy(worker);
    for (ucp_mem_h registration : m_registrations) {
        ucp_mem_unmap(context, registration);
    }
    if (m_owns_context) {
        ucp_cleanup(context);
    }
}

Blob UcpNode::address()
{
    ucp_worker_attr_t attr = {};

    attr.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS;
    CHECK_OK(ucp_worker_query(worker, &attr));
    Blob blob = Blob::copy_of(attr.address, attr.address_length);
    ucp_worker_release_address(worker, attr.address);
    return blob;
}

Endpoint UcpNode::connect(const Blob &address)
{
    ucp_ep_params_t params = {};
    ucp_ep_h endpoint      = nullptr;

    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                        UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
    params.address  = reinterpret_cast<const ucp_address_t *>(address.data);
    params.err_mode = m_error_mode;
    if (m_error_mode == UCP_ERR_HANDLING_MODE_PEER) {
        params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLER;
        params.err_handler = {on_failure, static_cast<Node *>(this)};
    }
    CHECK_OK(ucp_ep_create(worker, &params, &endpoint));
    return endpoint;
}

void UcpNode::disconnect(Endpoint endpoint)
{
    ucp_request_param_t param = begin_request();

    if (m_error_mode == UCP_ERR_HANDLING_MODE_PEER) {
        param.flags = UCP_EP_CLOSE_FLAG_FORCE;
    }
    track(ucp_ep_close_nbx(ep_of(endpoint), &param));
    wait();
}

void *UcpNode::keep(ucp_mem_h registration)
{
    std::lock_guard<std::mutex> guard(m_lock);

    m_registrations.insert(registration);
    return registration;
}

Memory UcpNode::map(Memory memory)
{
    ucp_mem_map_params_t params = {};
    ucp_mem_h registration      = nullptr;

    params.field_mask =
            UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
    params.address = memory.pointer();
    params.length  = memory.size;
    CHECK_OK(ucp_mem_map(context, &params, &registration));
    memory.registration = keep(registration);
    return memory;
}

Memory UcpNode::map_new(Kind kind, size_t size)
{
    ucp_mem_map_params_t params = {};
    ucp_mem_attr_t attr         = {};
    ucp_mem_h registration      = nullptr;

    params.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                        UCP_MEM_MAP_PARAM_FIELD_FLAGS |
                        UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE;
    params.length      = size;
    params.flags       = UCP_MEM_MAP_ALLOCATE;
    params.memory_type = UCS_MEMORY_TYPE_CUDA;
    CHECK_OK(ucp_mem_map(context, &params, &registration));

    attr.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS;
    CHECK_OK(ucp_mem_query(registration, &attr));
    return {kind, reinterpret_cast<CUdeviceptr>(attr.address), size, 0,
            keep(registration)};
}

void UcpNode::unmap(const Memory &memory)
{
    auto *registration = static_cast<ucp_mem_h>(memory.registration);

    {
        std::lock_guard<std::mutex> guard(m_lock);
        m_registrations.erase(registration);
    }
    CHECK_OK(ucp_mem_unmap(context, registration));
}

Blob UcpNode::pack(const Memory &memory)
{
    void *buffer = nullptr;
    size_t size  = 0;

    CHECK_OK(ucp_rkey_pack(context, static_cast<ucp_mem_h>(memory.registration),
                           &buffer, &size));
    Blob blob = Blob::copy_of(buffer, size);
    ucp_rkey_buffer_release(buffer);
    return blob;
}

RemoteKey UcpNode::unpack(Endpoint endpoint, const Blob &key)
{
    ucp_rkey_h rkey     = nullptr;
    ucs_status_t status = ucp_ep_rkey_unpack(ep_of(endpoint), key.data, &rkey);

    return {status, 0, rkey};
}

void UcpNode::release(const RemoteKey &key)
{
    ucp_rkey_destroy(rkey_of(key));
}

void UcpNode::post(Op op, Endpoint endpoint, const Memory &local,
                   CUdeviceptr remote, const RemoteKey &key)
{
    ucp_request_param_t param = begin_request(local.registration);

    if (op == Op::PUT) {
        track(ucp_put_nbx(ep_of(endpoint), local.pointer(), local.size, remote,
                          rkey_of(key), &param));
    } else {
        track(ucp_get_nbx(ep_of(endpoint), local.pointer(), local.size, remote,
                          rkey_of(key), &param));
    }
}

void UcpNode::post_flush(Endpoint endpoint)
{
    ucp_request_param_t param = begin_request();

    track(ucp_ep_flush_nbx(ep_of(endpoint), &param));
}

void UcpNode::fence(Endpoint endpoint)
{
    CHECK_OK(ucp_worker_fence(worker));
}

unsigned UcpNode::progress()
{
    return ucp_worker_progress(worker);
}

void UcpNode::post_send(Api api, Endpoint endpoint, const Memory &memory)
{
    ucp_request_param_t param = begin_request(memory.registration);
    ucp_ep_h ep               = ep_of(endpoint);

    if (api == Api::TAG) {
        track(ucp_tag_send_nbx(ep, memory.pointer(), memory.size, TAG, &param));
    } else if (api == Api::STREAM) {
        track(ucp_stream_send_nbx(ep, memory.pointer(), memory.size, &param));
    } else {
        param.flags = UCP_AM_SEND_FLAG_RNDV;
        track(ucp_am_send_nbx(ep, MESSAGE_ID, nullptr, 0, memory.pointer(),
                              memory.size, &param));
    }
}

void UcpNode::post_receive(Api api, Endpoint endpoint, const Memory &memory)
{
    ucp_request_param_t param = begin_request(memory.registration);
    size_t length             = 0;

    if (api == Api::TAG) {
        param.cb.recv = on_tag_received;
        track(ucp_tag_recv_nbx(worker, memory.pointer(), memory.size, TAG,
                               UINT64_MAX, &param));
    } else if (api == Api::STREAM) {
        param.cb.recv_stream = on_received;
        param.flags          = UCP_STREAM_RECV_FLAG_WAITALL;
        track(ucp_stream_recv_nbx(ep_of(endpoint), memory.pointer(),
                                  memory.size, &length, &param));
    } else {
        m_message_buffer = memory;
    }
}

ucs_status_t UcpNode::on_message(void *arg, const void *header,
                                 size_t header_length, void *data,
                                 size_t length,
                                 const ucp_am_recv_param_t *param)
{
    auto *node                  = static_cast<UcpNode *>(arg);
    ucp_request_param_t receive = begin_request();

    receive.cb.recv_am = on_received;
    track(ucp_am_recv_data_nbx(node->worker, data,
                               node->m_message_buffer.pointer(), length,
                               &receive));
    /* This takes over from the count that post_receive() left. */
    Outstanding::of_this_thread().complete(UCS_OK);
    return UCS_INPROGRESS;
}

ucs_status_t UcpNode::wait_asleep()
{
    while (Outstanding::of_this_thread().count > 0) {
        if (progress() == 0) {
            CHECK_OK(ucp_worker_wait(worker));
        }
    }
    return wait();
}
