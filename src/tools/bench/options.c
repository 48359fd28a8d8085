/* SPDX-License-Identifier: BSD-3-Clause */

#include "bench.h"
#include "config.h"
#include "tools/common/text.h"

#include <fnmatch.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#define VERIFY_REPEATS 1

typedef struct {
    const char *rows;
    const char *ucx[BENCH_SIDES];
    const char *module;
    const char *stock_module;
    bool list;
} requests_t;

static const char usage[] =
        "Usage: ucx_cuda_pool_bench [OPTION...]\n"
        "Moves and verifies CUDA memory between processes, through UCX with "
        "and without\n"
        "cuda_pool, and compares both with a plain device copy.\n"
        "\n"
        "  --rows LIST       rows, groups or patterns, or all (default: "
        "table)\n"
        "  --list            list the groups and rows, and exit\n"
        "  --kinds LIST      plain, pool, default-pool, vmm, fabric-pool, "
        "fabric-vmm\n"
        "                    (default: all that this machine can make)\n"
        "  --only SIDE       run only ours or only stock\n"
        "  --time SECONDS    to measure each cell for (default: 0.25)\n"
        "  --repeats N       samples in that time (default: 5)\n"
        "  --slow SECONDS    estimate longer iterations from a part (default: "
        "1.5)\n"
        "  --timeout SECONDS until a cell counts as hung (default: 15)\n"
        "  --verify          check small transfers and show no speeds\n"
        "  --json            write JSON; the table goes to standard error\n"
        "  --devices A[,B]   the GPU of the first process, and of the others\n"
        "  --hide-gpus       let each process see only its own GPU\n"
        "  --mps             run under a private MPS daemon\n"
        "  --one-cpu         bind each process to one CPU, as mpirun may\n"
        "  --ucx PATH        UCX's prefix, its library directory, or libucp\n"
        "  --stock-ucx PATH  another UCX for the side without cuda_pool\n"
        "  --module DIR      the directory that holds " TOOL_MODULE_FILE "\n"
        "  --stock-module DIR\n"
        "                    a module for stock to load, to compare two "
        "releases\n"
        "  --help, --version\n";

static const struct option options[] = {
        {"rows", required_argument, NULL, 'r'},
        {"list", no_argument, NULL, 'l'},
        {"kinds", required_argument, NULL, 'k'},
        {"only", required_argument, NULL, 'o'},
        {"time", required_argument, NULL, 't'},
        {"repeats", required_argument, NULL, 'n'},
        {"slow", required_argument, NULL, 's'},
        {"timeout", required_argument, NULL, 'T'},
        {"verify", no_argument, NULL, 'v'},
        {"json", no_argument, NULL, 'j'},
        {"devices", required_argument, NULL, 'd'},
        {"ucx", required_argument, NULL, 'u'},
        {"stock-ucx", required_argument, NULL, 'U'},
        {"module", required_argument, NULL, 'm'},
        {"stock-module", required_argument, NULL, 'M'},
        {"hide-gpus", no_argument, NULL, 'H'},
        {"mps", no_argument, NULL, 'P'},
        {"one-cpu", no_argument, NULL, 'C'},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},
        {NULL, 0, NULL, 0},
};

/* Copies the list's first item; returns the rest, or NULL after the last. */
static const char *next_item(const char *list, char *item, size_t size)
{
    size_t length = strcspn(list, ",");

    tool_text_format(item, size, "%.*s", (int)length, list);
    return (list[length] == '\0') ? NULL : (list + length + 1);
}

static unsigned parse_kinds(const char *list)
{
    char item[TOOL_TEXT_SIZE];
    unsigned kinds = 0;

    while (list != NULL) {
        tool_kind_t kind = 0;

        list = next_item(list, item, sizeof(item));
        while (strcmp(item, tool_kind_name(kind)) != 0) {
            if (++kind == TOOL_KIND_LAST) {
                tool_exit("no kind of memory is called '%s'; try --help", item);
            }
        }

        kinds |= 1U << kind;
    }

    return kinds;
}

static void parse_side(const char *name, bench_t *bench)
{
    for (bench_side_t side = 0; side < BENCH_SIDES; ++side) {
        bench->sides[side] = strcmp(name, bench_side_names[side]) == 0;
    }

    if (!bench->sides[BENCH_OURS] && !bench->sides[BENCH_STOCK]) {
        tool_exit("--only takes ours or stock, not '%s'", name);
    }
}

static void parse_option(int option, bench_t *bench, requests_t *requests)
{
    switch (option) {
    case 'r':
        requests->rows = optarg;
        break;
    case 'l':
        requests->list = true;
        break;
    case 'k':
        bench->kinds       = parse_kinds(optarg);
        bench->kinds_named = true;
        break;
    case 'o':
        parse_side(optarg, bench);
        break;
    case 't':
        bench->budget.seconds = tool_parse_number("--time", optarg, 0.001, 600);
        break;
    case 'n':
        bench->budget.repeats =
                tool_parse_integer("--repeats", optarg, 1, TOOL_MAX_REPEATS);
        break;
    case 's':
        bench->budget.slow = tool_parse_number("--slow", optarg, 0, 600);
        break;
    case 'T':
        bench->timeout = tool_parse_number("--timeout", optarg, 0.1, 3600);
        break;
    case 'v':
        bench->verify_only = true;
        break;
    case 'j':
        bench->json = true;
        break;
    case 'd':
        tool_setup_parse_devices(optarg, &bench->setups[BENCH_OURS]);
        break;
    case 'u':
        requests->ucx[BENCH_OURS] = optarg;
        break;
    case 'U':
        requests->ucx[BENCH_STOCK] = optarg;
        break;
    case 'm':
        requests->module = optarg;
        break;
    case 'M':
        requests->stock_module = optarg;
        break;
    case 'H':
        bench->setups[BENCH_OURS].hide_gpus = true;
        break;
    case 'P':
        bench->private_mps = true;
        break;
    case 'C':
        bench->setups[BENCH_OURS].one_cpu = true;
        break;
    case 'h':
        fputs(usage, stdout);
        exit(EXIT_SUCCESS);
    case 'V':
        puts("ucx_cuda_pool_bench " PACKAGE_VERSION);
        exit(EXIT_SUCCESS);
    default:
        tool_exit("try --help");
    }
}

static bool row_matches(const bench_row_t *row, const char *pattern)
{
    return (strcmp(pattern, "all") == 0) ||
           (strcmp(pattern, row->group) == 0) ||
           (fnmatch(pattern, row->name, 0) == 0);
}

static void select_rows(const char *list, bench_t *bench)
{
    char pattern[TOOL_TEXT_SIZE];
    size_t count;
    bench_row_t *rows = bench_rows(&count);
    bool *selected    = tool_alloc(count, sizeof(*selected));

    while (list != NULL) {
        bool found = false;

        list = next_item(list, pattern, sizeof(pattern));
        for (size_t i = 0; i < count; ++i) {
            if (row_matches(&rows[i], pattern)) {
                found = selected[i] = true;
            }
        }

        if (!found) {
            tool_exit("no row or group is called '%s'; try --list", pattern);
        }
    }

    bench->rows = rows;
    for (size_t i = 0; i < count; ++i) {
        if (selected[i] && ((rows[i].kinds & bench->kinds) != 0)) {
            rows[bench->row_count++] = rows[i];
        }
    }

    free(selected);
    if (bench->row_count == 0) {
        tool_exit("none of these rows applies to these kinds of memory");
    }
}

static _Noreturn void list_rows(const bench_t *bench)
{
    printf("%-16s %-17s %s\n", "group", "row", "work");
    for (size_t i = 0; i < bench->row_count; ++i) {
        printf("%-16s %-17s %s\n", bench->rows[i].group, bench->rows[i].name,
               bench->rows[i].title);
    }

    exit(EXIT_SUCCESS);
}

static void locate(const requests_t *requests, bench_t *bench)
{
    tool_setup_t *ours  = &bench->setups[BENCH_OURS];
    tool_setup_t *stock = &bench->setups[BENCH_STOCK];

    if (!tool_locate_ucx(requests->ucx[BENCH_OURS], &ours->ucx)) {
        tool_exit("%s; pass --ucx", ours->ucx.failure);
    }

    *stock = *ours;
    if ((requests->ucx[BENCH_STOCK] != NULL) &&
        !tool_locate_ucx(requests->ucx[BENCH_STOCK], &stock->ucx)) {
        tool_exit("--stock-ucx: %s", stock->ucx.failure);
    }

    if (bench->sides[BENCH_OURS] &&
        !tool_locate_module(requests->module, ours->module_dir)) {
        tool_exit("cannot find " TOOL_MODULE_FILE "; pass its directory as "
                  "--module");
    }

    if ((requests->stock_module != NULL) &&
        !tool_locate_module(requests->stock_module, stock->module_dir)) {
        tool_exit("--stock-module: no " TOOL_MODULE_FILE " in %s",
                  requests->stock_module);
    }
}

void bench_parse_options(int argc, char **argv, bench_t *bench)
{
    requests_t requests = {0};
    int option;

    *bench = (bench_t){.argc    = argc,
                       .argv    = argv,
                       .kinds   = (1U << TOOL_KIND_LAST) - 1,
                       .sides   = {true, true},
                       .budget  = {.seconds = 0.25, .slow = 1.5, .repeats = 5},
                       .timeout = 15};

    while ((option = getopt_long(argc, argv, "+h", options, NULL)) != -1) {
        parse_option(option, bench, &requests);
    }

    if (optind < argc) {
        tool_exit("unexpected argument '%s'; try --help", argv[optind]);
    }

    tool_setup_check(&bench->setups[BENCH_OURS]);
    if (requests.rows == NULL) {
        requests.rows = requests.list ? "all" : "table";
    }

    select_rows(requests.rows, bench);
    if (requests.list) {
        list_rows(bench);
    }

    if (bench->verify_only) {
        bench->budget.seconds = 0;
        bench->budget.repeats = VERIFY_REPEATS;
        for (size_t i = 0; i < bench->row_count; ++i) {
            bench_row_shrink(&bench->rows[i]);
        }
    }

    bench->table = bench->json ? stderr : stdout;
    locate(&requests, bench);
}
