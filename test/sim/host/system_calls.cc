/* SPDX-License-Identifier: BSD-3-Clause */

/* Intercepts one library's system calls by patching its import table. */

#include "calls.h"
#include "machine.h"

#include <atomic>
#include <cerrno>
#include <cstring>
#include <type_traits>

#include <link.h>
#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <unistd.h>

namespace sim {

namespace {

/* How a function reports failure. */
enum class Reports {
    ERRNO,
    RESULT
};

struct Hook {
    const char *name;
    void *replacement;
};

std::atomic<const char *> watched_library;

/* `Line` tells apart functions of one type. */
template <int Line, Reports How, typename Result, typename... Arguments>
Hook make_hook(const char *name, Result (*function)(Arguments...))
{
    static Result (*const original)(Arguments...) = function;
    static const char *const original_name        = name;

    Result (*replacement)(Arguments...) = [](Arguments... arguments) -> Result {
        int saved_errno = errno;
        int error       = calls_intercept(original_name, watched_library);

        if (error == 0) {
            errno = saved_errno;
            return original(arguments...);
        }

        errno = error;
        if constexpr (std::is_pointer_v<Result>) {
            return nullptr;
        } else {
            return (How == Reports::RESULT) ? error : -1;
        }
    };

    return {name, reinterpret_cast<void *>(replacement)};
}

#define HOOK(_function, _how) \
    make_hook<__LINE__, Reports::_how>(#_function, _function)

void *find_replacement(const char *name)
{
    static const Hook hooks[] = {
            HOOK(socket, ERRNO),         HOOK(bind, ERRNO),
            HOOK(listen, ERRNO),         HOOK(accept4, ERRNO),
            HOOK(connect, ERRNO),        HOOK(send, ERRNO),
            HOOK(sendmsg, ERRNO),        HOOK(recv, ERRNO),
            HOOK(recvmsg, ERRNO),        HOOK(getsockopt, ERRNO),
            HOOK(setsockopt, ERRNO),     HOOK(eventfd, ERRNO),
            HOOK(epoll_create1, ERRNO),  HOOK(epoll_ctl, ERRNO),
            HOOK(timerfd_create, ERRNO), HOOK(timerfd_settime, ERRNO),
            HOOK(socketpair, ERRNO),     HOOK(poll, ERRNO),
            HOOK(getrandom, ERRNO),      HOOK(pthread_create, RESULT),
            HOOK(malloc, ERRNO),         HOOK(calloc, ERRNO),
            HOOK(realloc, ERRNO),        HOOK(strdup, ERRNO),
            HOOK(memfd_create, ERRNO),   HOOK(ftruncate, ERRNO),
            HOOK(aligned_alloc, ERRNO),  HOOK(posix_memalign, RESULT),
    };

    for (const Hook &hook : hooks) {
        if (strcmp(hook.name, name) == 0) {
            return hook.replacement;
        }
    }

    return nullptr;
}

/* glibc has already relocated the addresses in a dynamic section. */
template <typename Value>
Value dynamic_entry(const ElfW(Dyn) * entry, ElfW(Sxword) tag)
{
    while ((entry->d_tag != DT_NULL) && (entry->d_tag != tag)) {
        ++entry;
    }

    return (Value)((entry->d_tag == tag) ? entry->d_un.d_ptr : 0);
}

void write_slot(uintptr_t address, void *value)
{
    uintptr_t page_size = getpagesize();
    auto *slot          = reinterpret_cast<void **>(address);

    if (mprotect(reinterpret_cast<void *>(address & ~(page_size - 1)),
                 page_size, PROT_READ | PROT_WRITE) != 0) {
        die("cannot patch an import table: %s", strerror(errno));
    }

    __atomic_store_n(slot, value, __ATOMIC_RELEASE);
}

void patch_table(uintptr_t base, const ElfW(Dyn) * dynamic,
                 ElfW(Sxword) table_tag, ElfW(Sxword) size_tag)
{
    const auto *symbols = dynamic_entry<const ElfW(Sym) *>(dynamic, DT_SYMTAB);
    const auto *names   = dynamic_entry<const char *>(dynamic, DT_STRTAB);
    const auto *table   = dynamic_entry<const ElfW(Rela) *>(dynamic, table_tag);
    size_t count = dynamic_entry<size_t>(dynamic, size_tag) / sizeof(*table);

    if ((symbols == nullptr) || (names == nullptr) || (table == nullptr)) {
        return;
    }

    for (size_t index = 0; index < count; ++index) {
        const ElfW(Sym) &symbol = symbols[ELF64_R_SYM(table[index].r_info)];
        if (void *replacement = find_replacement(names + symbol.st_name)) {
            write_slot(base + table[index].r_offset, replacement);
        }
    }
}

int patch_object(dl_phdr_info *object, size_t size, void *argument)
{
    const char *path = (object->dlpi_name[0] != '\0') ? object->dlpi_name :
                                                        program_invocation_name;

    if (!library_matches(basename(path),
                         *static_cast<const std::string *>(argument))) {
        return 0;
    }

    for (int index = 0; index < object->dlpi_phnum; ++index) {
        if (object->dlpi_phdr[index].p_type == PT_DYNAMIC) {
            const auto *dynamic = reinterpret_cast<const ElfW(Dyn) *>(
                    object->dlpi_addr + object->dlpi_phdr[index].p_vaddr);
            watched_library = library_at(dynamic);
            patch_table(object->dlpi_addr, dynamic, DT_JMPREL, DT_PLTRELSZ);
            patch_table(object->dlpi_addr, dynamic, DT_RELA, DT_RELASZ);
        }
    }

    return 1;
}

} // namespace

void system_calls_redirect(const std::string &pattern)
{
    dl_iterate_phdr(patch_object, const_cast<std::string *>(&pattern));
}

bool is_system_call(const std::string &function)
{
    return find_replacement(function.c_str()) != nullptr;
}

} // namespace sim
