/* SPDX-License-Identifier: BSD-3-Clause */

#include "config.h"
#include "log.h"

#include <cuda_pool/abi/parser.h>

#include <ucs/sys/string.h>

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define PREFIX "CUDA_POOL_"

#define BOUNCE_MAX_SIZE_MIB 128
#define DETOUR_MAX_SIZE_MIB 4
#define SHORT_LIVED_COUNT   4
#define MIB_TEXT(_count)    UCS_PP_MAKE_STRING(_count) "M"

/* A socket's path has 107 characters, and its file name takes 31. */
#define SOCKET_DIR_MAX 76

#define PARSER(_type) \
    uct_cuda_pool_ucx_parser(UCT_CUDA_POOL_PARSER_##_type, NULL)
#define MD(_member)    offsetof(uct_cuda_pool_config_t, _member)
#define IPC(_member)   offsetof(uct_cuda_pool_ipc_config_t, _member)
#define IFACE(_member) offsetof(iface_config_t, costs._member)

typedef struct {
    uct_abi_iface_config_t super;
    uct_cuda_pool_iface_config_t costs;
} iface_config_t;

/* The parser of one number. UCX shows the text at its start as the syntax. */
typedef struct {
    char syntax[40];
    const ucs_config_field_t *field;
    int (*read)(const char *text, void *value, const void *arg);
    bool has_warned;
} checked_parser_t;

uct_cuda_pool_config_t uct_cuda_pool_config;

/* UCX's parsers wrap a negative count around, and take any time or rate. */
static bool makes_sense(const checked_parser_t *parser, const char *text,
                        const void *value)
{
    const double *number = value;

    if (text[strspn(text, " \t")] == '-') {
        return false;
    }

    if (parser->read == PARSER(BANDWIDTH).read) {
        return (*number == UCS_CONFIG_DBL_AUTO) ||
               (isfinite(*number) && (*number > 1));
    }

    if (strcmp(parser->field->name, "TIMEOUT") == 0) {
        return *number > 0;
    }

    return (parser->read != PARSER(TIME).read) || isfinite(*number);
}

static int read_checked(const char *text, void *value, const void *arg)
{
    checked_parser_t *parser        = (checked_parser_t *)arg;
    const ucs_config_field_t *field = parser->field;

    if (parser->read(text, value, NULL) && makes_sense(parser, text, value)) {
        return 1;
    }

    if (!__atomic_exchange_n(&parser->has_warned, true, __ATOMIC_RELAXED)) {
        uct_cuda_pool_warn("UCX_%s%s=%s makes no sense; using %s",
                           strstr(field->name, "CUDA_IPC_") ? "" : PREFIX,
                           field->name, text, field->dfl_value);
    }

    return parser->read(field->dfl_value, value, NULL);
}

/* UCX keeps a table for good. Its numbers get parsers that check them. */
static ucs_config_field_t *keep_table(const ucs_config_field_t *fields)
{
    static ucs_config_field_t kept[64];
    static checked_parser_t parsers[ucs_static_array_size(kept)];
    static size_t count;
    ucs_config_field_t *table = &kept[count];
    ucs_config_parser_t *type;

    do {
        kept[count] = *fields;
        type        = &kept[count].parser;
        if ((type->read == PARSER(COUNT).read) ||
            (type->read == PARSER(SIZE).read) ||
            (type->read == PARSER(TIME).read) ||
            (type->read == PARSER(BANDWIDTH).read)) {
            snprintf(parsers[count].syntax, sizeof(parsers->syntax), "%s",
                     (const char *)type->arg);
            parsers[count].field = &kept[count];
            parsers[count].read  = type->read;
            type->read           = read_checked;
            type->arg            = &parsers[count];
        }

        ++count;
    } while ((fields++)->name != NULL);

    return table;
}

/* As a table within ours, these are also read without our prefix. */
static ucs_config_field_t *cuda_ipc_table(void)
{
    static const char doc[] = "cuda_ipc's setting, which auto follows here.";
    const ucs_config_field_t fields[] = {
            {"CUDA_IPC_BW", "auto", doc, IPC(bandwidth), PARSER(BANDWIDTH)},
            {"CUDA_IPC_CACHE", "y", doc, IPC(cache), PARSER(BOOL)},
            {"CUDA_IPC_CACHE_MAX_REGIONS", "inf", doc, IPC(cache_max_regions),
             PARSER(COUNT)},
            {"CUDA_IPC_CACHE_MAX_SIZE", "inf", doc, IPC(cache_max_size),
             PARSER(SIZE)},
            {"CUDA_IPC_ENABLE_GET_ZCOPY", "auto", doc, IPC(enable_get_zcopy),
             PARSER(ON_OFF_AUTO)},
            {"CUDA_IPC_ENABLE_MNNVL", "try", doc, IPC(enable_mnnvl),
             PARSER(TERNARY)},
            {0}};

    return keep_table(fields);
}

ucs_config_global_list_entry_t uct_cuda_pool_config_md_entry(void)
{
    static const char *alloc_names[] = {
            [UCT_CUDA_POOL_ALLOC_NONE]        = "none",
            [UCT_CUDA_POOL_ALLOC_POOL]        = "pool",
            [UCT_CUDA_POOL_ALLOC_VMM]         = "vmm",
            [UCT_CUDA_POOL_ALLOC_FABRIC_POOL] = "fabric-pool",
            [UCT_CUDA_POOL_ALLOC_FABRIC_VMM]  = "fabric-vmm",
            NULL};
    const ucs_config_field_t fields[] = {
            {"ADOPT", "n",
             "Make an exportable pool each GPU's current pool, so that\n"
             "cudaMallocAsync memory is zero-copy. That pool never shrinks,\n"
             "and fails under stream capture: prefer SHARE_ALLOCATIONS.",
             MD(adopt), PARSER(BOOL)},
            {"ALLOC", "none",
             "The kind of CUDA memory that ucp_mem_map allocates. With none,\n"
             "cuda_copy allocates it.",
             MD(alloc),
             uct_cuda_pool_ucx_parser(UCT_CUDA_POOL_PARSER_ENUM, alloc_names)},
            {"BOUNCE_MAX_SIZE", MIB_TEXT(BOUNCE_MAX_SIZE_MIB),
             "Most memory per local GPU for bounce buffers, in steps of 32M.\n"
             "0 sends that data through the host.",
             MD(bounce_max_size), PARSER(SIZE)},
            {"BOUNCE_RESERVE", "n",
             "Allocate the bounce buffers when a GPU is first used.",
             MD(bounce_reserve), PARSER(BOOL)},
            {"CACHE_MAX_REGIONS", "auto",
             "Most allocations and VMM chunks of peers to keep mapped.\n"
             "auto is cuda_ipc's limit for each peer.",
             MD(cache_max_regions), PARSER(COUNT)},
            {"CACHE_MAX_SIZE", "auto",
             "Most bytes of peers' memory to keep mapped, likewise.",
             MD(cache_max_size), PARSER(SIZE)},
            {"DETOUR_MAX_SIZE", MIB_TEXT(DETOUR_MAX_SIZE_MIB),
             "Between processes that take turns on one GPU, copies up to this\n"
             "size go through the host while that is quicker. 0 turns it off.",
             MD(detour_max_size), PARSER(SIZE)},
            {"EAGER_UNMAP", "n",
             "Unmap a peer's cuMemAlloc memory as soon as it is freed. That\n"
             "holds up this process's launches until its running kernels end.",
             MD(eager_unmap), PARSER(BOOL)},
            {"ENABLE_GET_ZCOPY", "auto",
             "Offer get as well as put. auto does, except among several GPUs\n"
             "with no NVLink, unless it is on for cuda_ipc.",
             MD(enable_get_zcopy), PARSER(ON_OFF_AUTO)},
            {"HOST_BUFFERS", "auto",
             "Copy between local host memory and a peer's GPU memory. auto\n"
             "does if the process has a CUDA context. on creates one, and\n"
             "also offers it for messages from the host.",
             MD(host_buffers), PARSER(ON_OFF_AUTO)},
            {"KERNEL", "y",
             "Copy small operations with one kernel launch per batch.",
             MD(kernel), PARSER(BOOL)},
            {"KERNEL_MAX_SIZE", "auto",
             "Larger operations use the driver's copy. auto is 4M on one GPU\n"
             "and 256K between two. At most 32M.",
             MD(kernel_max_size), PARSER(SIZE)},
            {"KERNEL_MIN_BATCH", "auto",
             "Smaller batches use the driver's copy. auto is 1 on one GPU and\n"
             "8 between two, where a kernel waits behind the application's.",
             MD(kernel_min_batch), PARSER(COUNT)},
            {"MULTI_NODE", "auto",
             "Reach other machines of the same NVLink clique. auto does when\n"
             "cuda_ipc is not in use, unless its ENABLE_MNNVL is no.",
             MD(multi_node), PARSER(TERNARY)},
            {"PTR_WORKAROUND", "auto",
             "Pin the CUDA context of the first registered pointer, and make\n"
             "it current on threads that have none. auto: below UCX 1.19.",
             MD(ptr_workaround), PARSER(ON_OFF_AUTO)},
            {"RELAY", "y",
             "Have the owner copy memory that cannot be exported.", MD(relay),
             PARSER(BOOL)},
            {"RELAY_MIN_SIZE", "auto",
             "Keys to less of such memory than this take UCX's other paths.\n"
             "auto is 8M for messages outside PEER error mode, or else 0.",
             MD(relay_min_size), PARSER(SIZE)},
            {"SHARE_ALLOCATIONS", "n",
             "Have ucx_cuda_pool_run and the Python package make every\n"
             "allocation exportable, as --share-allocations does.",
             MD(share_allocations), PARSER(BOOL)},
            {"SHORT_LIVED_COUNT", UCS_PP_MAKE_STRING(SHORT_LIVED_COUNT),
             "Once a peer has freed this many buffers in a row after one\n"
             "message each, its new ones are not mapped until one is sent\n"
             "twice. inf maps them all.",
             MD(short_lived_count), PARSER(COUNT)},
            {"SOCKET_DIR", "",
             "Directory for the agent's socket, for processes that share no\n"
             "network namespace. Empty means an abstract socket.",
             MD(socket_dir), PARSER(STRING)},
            {"STATS", "n", "Print the counters at exit.", MD(stats),
             PARSER(BOOL)},
            {"TIMEOUT", "10s",
             "Longest that a free or an invalidation waits for copies that\n"
             "have started. Operations have no deadline.",
             MD(timeout), PARSER(TIME)},
            {"", "", NULL, MD(cuda_ipc),
             uct_cuda_pool_ucx_parser(UCT_CUDA_POOL_PARSER_TABLE,
                                      cuda_ipc_table())},
            {0}};

    return (ucs_config_global_list_entry_t){
            .name   = "CUDA pool memory domain",
            .prefix = PREFIX,
            .table  = keep_table(fields),
            .size   = sizeof(uct_cuda_pool_config_t)};
}

/* One of the settings of all UCT's interfaces; every UCX has the same three. */
static ucs_config_field_t common_field(const char *name, const char *new_name)
{
    const ucs_config_field_t *field = ucx.uct_iface_config_table;
    ucs_config_field_t copy;

    while ((field->name != NULL) && (strcmp(field->name, name) != 0)) {
        ++field;
    }

    copy      = *field;
    copy.name = new_name;
    return copy;
}

static ucs_config_field_t alias_of(ucs_config_field_t field, const char *name)
{
    field.name      = name;
    field.dfl_value = NULL;
    return field;
}

/* UCT's table is not inherited whole: its ALLOC would read our own ALLOC. */
ucs_config_global_list_entry_t uct_cuda_pool_config_iface_entry(void)
{
    const ucs_config_field_t inherited[] = {
            common_field("FAILURE", "FAILURE"),
            common_field("MAX_NUM_EPS", "MAX_NUM_EPS"),
            {0}};
    const ucs_config_field_t *common  = keep_table(inherited);
    const ucs_config_field_t fields[] = {
            {"", "", NULL, 0,
             uct_cuda_pool_ucx_parser(UCT_CUDA_POOL_PARSER_TABLE, common)},
            common_field("ALLOC", "IFACE_ALLOC"),
            alias_of(common[0], "IFACE_FAILURE"),
            alias_of(common[1], "IFACE_MAX_NUM_EPS"),
            {"BW", "auto",
             "Bandwidth that UCP is told to expect. auto is cuda_ipc's if\n"
             "that is set, and otherwise follows the GPU and the link.",
             IFACE(bandwidth), PARSER(BANDWIDTH)},
            {"LAT", "1.8us", "Latency that UCP is told to expect.",
             IFACE(latency), PARSER(TIME)},
            {"OVERHEAD", "4us", "CPU time per operation, likewise.",
             IFACE(overhead), PARSER(TIME)},
            {"POOL_LAT", "125us",
             "Latency between pool memory and other memory, where all peers\n"
             "take turns with this process on one GPU.",
             IFACE(pool_latency), PARSER(TIME)},
            {0}};

    return (ucs_config_global_list_entry_t){.name   = "CUDA pool transport",
                                            .prefix = PREFIX,
                                            .table  = keep_table(fields),
                                            .size   = sizeof(iface_config_t)};
}

const uct_cuda_pool_iface_config_t *
uct_cuda_pool_config_costs(const void *iface_config)
{
    return &((const iface_config_t *)iface_config)->costs;
}

static void resolve_auto(size_t *size, size_t mib)
{
    if (*size == UCS_MEMUNITS_AUTO) {
        *size = mib * UCS_MBYTE;
    }
}

ucs_status_t uct_cuda_pool_config_apply(const uct_cuda_pool_config_t *config)
{
    static char socket_dir[SOCKET_DIR_MAX + 1];
    size_t length = strlen(config->socket_dir);

    if (length > SOCKET_DIR_MAX) {
        uct_cuda_pool_error("UCX_" PREFIX "SOCKET_DIR has %zu characters, and "
                            "the limit is %d",
                            length, SOCKET_DIR_MAX);
        return UCS_ERR_INVALID_PARAM;
    }

    uct_cuda_pool_config = *config;
    uct_cuda_pool_config.socket_dir =
            memcpy(socket_dir, config->socket_dir, length + 1);
    resolve_auto(&uct_cuda_pool_config.bounce_max_size, BOUNCE_MAX_SIZE_MIB);
    resolve_auto(&uct_cuda_pool_config.detour_max_size, DETOUR_MAX_SIZE_MIB);
    if (config->short_lived_count == UCS_ULUNITS_AUTO) {
        uct_cuda_pool_config.short_lived_count = SHORT_LIVED_COUNT;
    }

    return UCS_OK;
}
