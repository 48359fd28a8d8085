/* SPDX-License-Identifier: BSD-3-Clause */

/* Other processes that a test can run code in. */

#ifndef CONTRACT_PROCESS_H
#define CONTRACT_PROCESS_H

#include <map>
#include <string>
#include <type_traits>

#include <sys/types.h>

using Environment = std::map<std::string, std::string>;

/*
 * A process that has not called cuInit(). All are forked from one ancestor, so
 * code lies at the same addresses in each.
 */
class Process {
public:
    /* Forks that ancestor. Call it before this process uses the driver. */
    static void start_ancestor();
    static void stop_ancestor();

    explicit Process(const Environment &environment = {});
    Process(const Process &)            = delete;
    Process &operator=(const Process &) = delete;
    ~Process();

    /*
     * Runs a lambda there and returns its result. It must capture by value,
     * and only plain data. Its failed expectations become this test's.
     */
    template <typename Function> auto run(const Function &function)
    {
        using Result = decltype(function());

        static_assert(std::is_trivially_copyable_v<Function>);
        if constexpr (std::is_void_v<Result>) {
            run([function] {
                function();
                return true;
            });
        } else {
            Result result{};

            call(
                    [](const void *closure, void *output) {
                        *static_cast<Result *>(output) =
                                (*static_cast<const Function *>(closure))();
                    },
                    &function, sizeof(function), &result, sizeof(Result),
                    false);
            return result;
        }
    }

    /* Runs a lambda that should end the process. Returns the wait status. */
    template <typename Function> int run_to_death(const Function &function)
    {
        call([](const void *closure,
                void *) { (*static_cast<const Function *>(closure))(); },
             &function, sizeof(function), nullptr, 0, true);
        return kill();
    }

    /* Move a descriptor there, or from there, and return its new number. */
    int give(int descriptor);
    int take(int descriptor);

    pid_t pid() const;
    bool is_alive() const;
    /* Returns the wait status. */
    int kill();

private:
    using Thunk = void (*)(const void *closure, void *result);

    void call(Thunk thunk, const void *closure, size_t closure_size,
              void *result, size_t result_size, bool may_die);

    pid_t m_pid  = 0;
    int m_socket = -1;
    int m_status = 0;
};

#endif
