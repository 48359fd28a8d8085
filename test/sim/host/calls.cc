/* SPDX-License-Identifier: BSD-3-Clause */

#include "calls.h"

#include "lock.h"
#include "machine.h"

#include <cerrno>
#include <cstring>
#include <map>
#include <set>

#include <link.h>
#include <unwind.h>

namespace sim {

namespace {

struct Filter {
    std::string function;
    std::string library;
};

struct Rule {
    Filter filter;
    uint64_t calls_left;
    bool forever;
    int error;
};

/* One function as called by one library. */
struct Site {
    std::string function;
    const char *library;
    uint64_t count;
};

struct Calls {
    std::set<std::string> library_names;
    std::map<const void *, const char *> library_by_caller;
    std::map<std::pair<const char *, const char *>, Site> sites;
    std::vector<Rule> rules;
    std::string watched;
    uint64_t injected        = 0;
    const char *last_failure = "";
};

pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

/* Never destroyed: calls arrive until the process is gone. */
Calls *instance;

Calls &calls()
{
    if (instance == nullptr) {
        instance = new Calls;
    }

    return *instance;
}

Filter make_filter(const char *function, const char *library)
{
    return {plain_name(function), (library != nullptr) ? library : ""};
}

bool matches(const Filter &filter, const Site &site)
{
    if (!library_matches(site.library, filter.library)) {
        return false;
    }

    if (filter.function == CUDA_SIM_ANY_DRIVER_CALL) {
        return !is_system_call(site.function);
    }

    if (filter.function == CUDA_SIM_ANY_SYSTEM_CALL) {
        return is_system_call(site.function);
    }

    return filter.function == site.function;
}

int apply_rules(const Site &site)
{
    int error = 0;

    for (Rule &rule : calls().rules) {
        if ((rule.calls_left == 0) || !matches(rule.filter, site)) {
            continue;
        }

        if (rule.calls_left == 1) {
            error = rule.error;
        }
        if ((rule.calls_left > 1) || !rule.forever) {
            --rule.calls_left;
        }
    }

    if (error != 0) {
        ++calls().injected;
        calls().last_failure = site.function.c_str();
    }

    return error;
}

struct Search {
    uintptr_t address;
    const char *path;
};

int find_object(dl_phdr_info *object, size_t size, void *argument)
{
    auto *search = static_cast<Search *>(argument);

    for (int index = 0; index < object->dlpi_phnum; ++index) {
        const ElfW(Phdr) &segment = object->dlpi_phdr[index];
        if ((segment.p_type == PT_LOAD) &&
            (search->address - (object->dlpi_addr + segment.p_vaddr) <
             segment.p_memsz)) {
            search->path = (object->dlpi_name[0] != '\0') ?
                                   object->dlpi_name :
                                   program_invocation_name;
            return 1;
        }
    }

    return 0;
}

_Unwind_Reason_Code visit_frame(_Unwind_Context *frame, void *argument)
{
    const char *library =
            library_at(reinterpret_cast<void *>(_Unwind_GetIP(frame)));

    if (library_matches(library, "libcuda.so") ||
        library_matches(library, "libucm")) {
        return _URC_NO_REASON;
    }

    *static_cast<const char **>(argument) = library;
    return _URC_END_OF_STACK;
}

} // namespace

/* dladdr() would wait for a dlclose() that may be waiting for this thread. */
const char *library_at(const void *address)
{
    Search search = {reinterpret_cast<uintptr_t>(address), ""};

    {
        Locked locked(mutex);
        auto known = calls().library_by_caller.find(address);

        if (known != calls().library_by_caller.end()) {
            return known->second;
        }
    }

    dl_iterate_phdr(find_object, &search);

    Locked locked(mutex);
    const char *name =
            calls().library_names.insert(basename(search.path)).first->c_str();
    calls().library_by_caller[address] = name;
    return name;
}

const char *library_behind_hooks()
{
    const char *library = "";

    _Unwind_Backtrace(visit_frame, &library);
    return library;
}

bool library_matches(const char *library, const std::string &pattern)
{
    return strstr(library, pattern.c_str()) != nullptr;
}

std::string plain_name(const std::string &function)
{
    size_t start = (function.rfind("sim_", 0) == 0) ? strlen("sim_") : 0;

    if (is_system_call(function)) {
        return function;
    }

    return function.substr(start, function.find('_', start) - start);
}

int calls_intercept(const char *function, const char *library)
{
    std::string redirect;
    int error;

    {
        Locked locked(mutex);
        Site &site = calls().sites[{function, library}];

        if (site.function.empty()) {
            site = {plain_name(function), library, 0};
        }

        /* The library may have been loaded, or loaded again, since watch(). */
        if (((site.count == 0) || (site.function == "cuInit")) &&
            library_matches(library, calls().watched) &&
            !is_system_call(site.function)) {
            redirect = calls().watched;
        }

        ++site.count;
        error = apply_rules(site);
    }

    if (!redirect.empty()) {
        system_calls_redirect(redirect);
    }

    return error;
}

void calls_read_environment()
{
    constexpr const char *NAME = CUDA_SIM_ENV_FAIL;

    for (const std::string &rule : split(environment(NAME, ""), ',')) {
        std::vector<std::string> parts = split(rule, ':');
        if ((parts.size() < 3) || (parts.size() > 4) || parts[1].empty()) {
            die("%s: \"%s\" is not FUNCTION:NTH[+]:ERROR[:LIBRARY]", NAME,
                rule.c_str());
        }

        bool forever = parts[1].back() == '+';
        if (forever) {
            parts[1].pop_back();
        }

        parts.resize(4);
        calls_fail(parts[0].c_str(), parts[3].c_str(),
                   parse_number(NAME, parts[1], UINT32_MAX),
                   forever ? CUDA_SIM_FOREVER : CUDA_SIM_ONCE,
                   int(parse_number(NAME, parts[2], INT32_MAX)));
    }
}

void calls_reset_after_fork()
{
    /* A thread that is gone may have left the tables half changed. */
    if (pthread_mutex_trylock(&mutex) != 0) {
        pthread_mutex_init(&mutex, nullptr);
        instance = nullptr;
    } else {
        pthread_mutex_unlock(&mutex);
    }
}

void calls_fail(const char *function, const char *library, uint64_t nth,
                cuda_sim_repeat_t repeat, int error)
{
    Filter filter = make_filter(function, library);

    if ((nth == 0) || (error == 0)) {
        die("failing %s needs a call number and an error above 0", function);
    }

    if ((filter.function == CUDA_SIM_ANY_SYSTEM_CALL) ||
        is_system_call(filter.function)) {
        calls_watch(library);
    }

    Locked locked(mutex);
    calls().rules.push_back({filter, nth, repeat == CUDA_SIM_FOREVER, error});
}

void calls_clear_failures()
{
    Locked locked(mutex);

    calls().rules.clear();
    calls().injected     = 0;
    calls().last_failure = "";
}

uint64_t calls_failures_injected()
{
    Locked locked(mutex);

    return calls().injected;
}

const char *calls_last_failure()
{
    Locked locked(mutex);

    return calls().last_failure;
}

void calls_watch(const char *library)
{
    if ((library == nullptr) || (library[0] == '\0')) {
        die("system calls are seen only in a library that is named");
    }

    {
        Locked locked(mutex);
        if (!calls().watched.empty() && (calls().watched != library)) {
            die("cannot watch %s as well as %s", library,
                calls().watched.c_str());
        }
        calls().watched = library;
    }

    system_calls_redirect(library);
}

uint64_t calls_count(const char *function, const char *library)
{
    Filter filter  = make_filter(function, library);
    uint64_t total = 0;
    Locked locked(mutex);

    for (const auto &[key, site] : calls().sites) {
        total += matches(filter, site) ? site.count : 0;
    }

    return total;
}

void calls_reset()
{
    Locked locked(mutex);

    for (auto &[key, site] : calls().sites) {
        site.count = 0;
    }
}

} // namespace sim
