/* SPDX-License-Identifier: BSD-3-Clause */

#ifndef TEST_UCP_NODE_H
#define TEST_UCP_NODE_H

#include "node.h"

#include <mutex>
#include <set>
#include <ucp/api/ucp.h>

/* UCP's two-sided interfaces. */
enum class Api {
    TAG,
    ACTIVE_MESSAGE,
    STREAM
};

std::ostream &operator<<(std::ostream &stream, Api api);

class UcpNode : public Node {
public:
    /* With `sibling`, another worker of that node's context. */
    explicit UcpNode(ucp_err_handling_mode_t error_mode,
                     const UcpNode *sibling = nullptr);
    ~UcpNode() override;

    Blob address() override;
    Endpoint connect(const Blob &address) override;
    void disconnect(Endpoint endpoint) override;
    Memory map(Memory memory) override;
    void unmap(const Memory &memory) override;
    Blob pack(const Memory &memory) override;
    RemoteKey unpack(Endpoint endpoint, const Blob &key) override;
    void release(const RemoteKey &key) override;
    void post(Op op, Endpoint endpoint, const Memory &local, CUdeviceptr remote,
              const RemoteKey &key) override;
    void post_flush(Endpoint endpoint) override;
    void fence(Endpoint endpoint) override;
    unsigned progress() override;

    /* Has ucp_mem_map() allocate CUDA memory, which should be of `kind`. */
    Memory map_new(Kind kind, size_t size);
    void post_send(Api api, Endpoint endpoint, const Memory &memory);
    void post_receive(Api api, Endpoint endpoint, const Memory &memory);
    /* As wait(), but asleep in ucp_worker_wait() between events. */
    ucs_status_t wait_asleep();

    ucp_context_h context = nullptr;
    ucp_worker_h worker   = nullptr;

private:
    static ucs_status_t on_message(void *arg, const void *header,
                                   size_t header_length, void *data,
                                   size_t length,
                                   const ucp_am_recv_param_t *param);

    void *keep(ucp_mem_h registration);

    std::mutex m_lock;
    std::set<ucp_mem_h> m_registrations; /* unmapped with the node */
    ucp_err_handling_mode_t m_error_mode;
    bool m_owns_context;
    Memory m_message_buffer = {};
};

#endif
