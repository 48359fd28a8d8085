/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The UCX that loaded the module. Linking one would bring a second UCX into
 * processes whose own has been renamed, so every symbol comes from this table.
 */

#ifndef UCT_CUDA_POOL_ABI_UCX_H
#define UCT_CUDA_POOL_ABI_UCX_H

#include "private.h"

#include <ucm/api/ucm.h>
#include <ucp/api/ucp.h>
#include <ucs/config/parser.h>
#include <ucs/datastruct/callbackq.h>
#include <ucs/debug/log_def.h>
#include <ucs/type/class.h>

#include <stdbool.h>

/* Declared by installed headers, which give them their types. */
#define UCT_CUDA_POOL_UCX_PUBLIC(_) \
    _(ucs_log_dispatch) \
    _(ucs_global_opts) \
    _(ucs_status_string) \
    _(ucs_class_call_cleanup_chain) \
    _(ucs_callbackq_add_safe) \
    _(ucs_callbackq_remove_safe) \
    _(ucs_topo_find_device_by_bus_id) \
    _(ucs_topo_get_device_bus_id) \
    _(ucm_set_event_handler) \
    _(ucm_unset_event_handler) \
    _(ucs_config_parser_fill_opts) \
    _(ucp_config_read) \
    _(ucp_config_modify) \
    _(ucp_config_print) \
    _(ucp_config_release) \
    _(ucp_context_print_info) \
    _(ucp_init_version)

/* Each is a return type, a name and a parameter list, which data lacks. */
#define UCT_CUDA_POOL_UCX_PRIVATE(_) \
    _(uint64_t, ucs_get_system_id, (void)) \
    _(ucs_status_t, ucs_memtype_cache_lookup, \
      (const void *, size_t, uct_abi_memory_info_t *)) \
    _(void, ucs_memtype_cache_update, \
      (const void *, size_t, ucs_memory_type_t, ucs_sys_device_t, uint8_t)) \
    _(ucs_list_link_t, ucs_config_global_list, ) \
    _(ucs_list_link_t, uct_components_list, ) \
    _(ucs_class_t, uct_base_iface_t_class, ) \
    _(ucs_class_t, uct_base_ep_t_class, ) \
    _(ucs_config_field_t, uct_iface_config_table, ) \
    _(void, uct_base_rkey_compare, (void)) \
    _(void, uct_md_base_md_query, (uct_abi_md_attr_t *)) \
    _(ucs_status_t, uct_md_query_empty_md_resource, \
      (uct_md_resource_desc_t **, unsigned *)) \
    _(ucs_status_t, uct_single_device_resource, \
      (uct_md_h, const char *, uct_device_type_t, ucs_sys_device_t, void **, \
       unsigned *)) \
    _(void, uct_base_iface_query, (uct_iface_h, uct_iface_attr_t *)) \
    _(void, uct_base_iface_progress_enable, (uct_iface_h, unsigned)) \
    _(void, uct_base_iface_progress_disable, (uct_iface_h, unsigned)) \
    _(int, uct_base_iface_is_reachable, \
      (uct_iface_h, const uct_device_addr_t *, const uct_iface_addr_t *)) \
    _(int, uct_iface_scope_is_reachable, \
      (uct_iface_h, const uct_abi_reachable_params_t *)) \
    _(void, uct_iface_fill_info_str_buf, \
      (const uct_abi_reachable_params_t *, const char *, ...)) \
    _(ucs_status_t, uct_iface_handle_ep_err, \
      (uct_iface_h, uct_ep_h, ucs_status_t))

/* NOLINTBEGIN(bugprone-macro-parentheses): these declare members */
#define UCT_CUDA_POOL_UCX_PUBLIC_MEMBER(_name) __typeof__(_name) *_name;
#define UCT_CUDA_POOL_UCX_PRIVATE_MEMBER(_type, _name, _parameters) \
    _type(*_name) _parameters;
/* NOLINTEND(bugprone-macro-parentheses) */

typedef struct {
    void *libucp;
    const uct_abi_version_t *version;
    UCT_CUDA_POOL_UCX_PUBLIC(UCT_CUDA_POOL_UCX_PUBLIC_MEMBER)
    UCT_CUDA_POOL_UCX_PRIVATE(UCT_CUDA_POOL_UCX_PRIVATE_MEMBER)
} uct_cuda_pool_ucx_t;

extern uct_cuda_pool_ucx_t ucx;

/* Whether it names the local GPU when it unpacks the key of a message. */
static inline bool uct_cuda_pool_ucx_gives_device_hints(void)
{
    return ucx.version->minor > 18;
}

/* Whether it gives bulk lanes only to domains that register memory. */
static inline bool uct_cuda_pool_ucx_needs_registration_for_lanes(void)
{
    return ucx.version->minor == 18;
}

/* Whether it leaves domains that give pointers out of its copies to the host.
 */
static inline bool uct_cuda_pool_ucx_knows_gpu_pointers(void)
{
    return ucx.version->minor > 20;
}

/* Whether it takes a device lane only from an interface of the memory's GPU. */
static inline bool uct_cuda_pool_ucx_binds_device_lanes(void)
{
    return ucx.version->minor < 22;
}

/* Whether it asks only the first such interface for a list's local keys. */
static inline bool uct_cuda_pool_ucx_has_one_local_key(void)
{
    return ucx.version->minor == 21;
}

#endif
