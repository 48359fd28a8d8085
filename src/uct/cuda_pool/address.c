/* SPDX-License-Identifier: BSD-3-Clause */

#include "address.h"
#include "base/config.h"
#include "base/fallback.h"
#include "base/identity.h"
#include "share/reaper.h"

#include <string.h>

void uct_cuda_pool_address_init(uct_cuda_pool_address_t *address,
                                bool is_serving)
{
    static atomic_uint iface_count;
    const cuda_util_links_t *links;

    *address = (uct_cuda_pool_address_t){
            .version = UCT_CUDA_POOL_ADDRESS_VERSION,
            .flags   = is_serving ? UCT_CUDA_POOL_ADDRESS_SERVING : 0,
            .machine = uct_cuda_pool_self.machine,
            .process = uct_cuda_pool_self.id,
            .iface   = ++iface_count};
    if (cuda_util_fabric_probe() != CUDA_SUCCESS) {
        return;
    }

    address->flags |= UCT_CUDA_POOL_ADDRESS_FABRIC;
    links = cuda_util_links_get();
    if (uct_cuda_pool_config.multi_node && links->in_cluster) {
        address->flags |= UCT_CUDA_POOL_ADDRESS_MULTI_NODE;
        address->clique = links->clique;
        memcpy(address->cluster, links->cluster, sizeof(address->cluster));
    }
}

static const char *check_other_machine(const uct_cuda_pool_address_t *local,
                                       const uct_cuda_pool_address_t *remote)
{
    const char *reason = NULL;

    if (!(local->flags & remote->flags & UCT_CUDA_POOL_ADDRESS_MULTI_NODE)) {
        reason = "another machine, and multi-node use is off or unsupported";
    } else if ((local->clique != remote->clique) ||
               (memcmp(local->cluster, remote->cluster,
                       sizeof(local->cluster)) != 0)) {
        reason = "another machine, in another NVLink cluster or clique";
    }

    /* Other machines are the normal case, unless the user asked for them. */
    if ((reason != NULL) && uct_cuda_pool_config.multi_node) {
        uct_cuda_pool_fallback(UCT_CUDA_POOL_CAUSE_OTHER_MACHINE, reason);
    }

    return reason;
}

static const char *check_socket(const uct_cuda_pool_address_t *remote)
{
    uct_cuda_pool_peer_t *peer =
            uct_cuda_pool_reaper_get_peer(remote->process, remote->machine);
    int error;

    if (peer == NULL) {
        return "the peer cannot be tracked";
    }

    error = peer->connect_error;
    uct_cuda_pool_peer_put(peer);
    if (error == 0) {
        return NULL;
    }

    uct_cuda_pool_fallback(UCT_CUDA_POOL_CAUSE_NO_SOCKET, strerror(error));
    return "the peer's agent cannot be reached";
}

const char *uct_cuda_pool_address_check(const uct_cuda_pool_address_t *local,
                                        const uct_cuda_pool_address_t *remote)
{
    /* Another version's address may be shorter: read no further. */
    if (remote->version != UCT_CUDA_POOL_ADDRESS_VERSION) {
        uct_cuda_pool_fallback(UCT_CUDA_POOL_CAUSE_VERSION, NULL);
        return "unknown address version";
    }

    if (!(local->flags & remote->flags & UCT_CUDA_POOL_ADDRESS_SERVING)) {
        return "an agent did not start";
    }

    /* UCP connects a worker to itself for staging copies, which have no key. */
    if ((remote->process == local->process) &&
        (remote->iface == local->iface)) {
        return "the same interface";
    }

    if (remote->machine != local->machine) {
        return check_other_machine(local, remote);
    }

    return (local->flags & remote->flags & UCT_CUDA_POOL_ADDRESS_FABRIC) ?
                   NULL :
                   check_socket(remote);
}
