/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A fresh copy of this program that runs the closures a test sends it.
 *
 * The program is linked at a fixed address, so code and string literals mean
 * the same in every copy. A closure captures plain values only, with [=].
 */

#ifndef TEST_PROCESS_H
#define TEST_PROCESS_H

#include "check.h"

#include <cstring>
#include <sys/types.h>
#include <type_traits>
#include <vector>

/* "NAME=value" sets a variable and "NAME" removes it. Later entries win. */
using Env = std::vector<std::string>;

Env operator+(Env first, const Env &second);

class Process {
public:
    /* `launcher` is a command, such as unshare, to start the copy under. */
    explicit Process(const Env &env, std::vector<std::string> launcher = {});
    Process(const Process &)            = delete;
    Process &operator=(const Process &) = delete;
    ~Process();

    /* Runs `closure` there. Its result is plain data or a string. */
    template <typename Closure> auto call(const Closure &closure)
    {
        using Result = decltype(closure());

        start(closure);
        std::string reply = finish();
        if constexpr (std::is_same_v<Result, std::string>) {
            return reply;
        } else if constexpr (!std::is_void_v<Result>) {
            Result result;
            memcpy(&result, reply.data(), reply.size());
            return result;
        }
    }

    /* Does not wait. An exception surfaces in the next finish() or call(). */
    template <typename Closure> void start(const Closure &closure)
    {
        static_assert(std::is_trivially_copyable_v<Closure>);
        send(&run<Closure>, &closure, sizeof(closure));
    }

    /* Waits for every started closure, and returns the last one's result. */
    std::string finish();

    /* The wait status, once the process has ended; fails after `seconds`. */
    int wait_for_exit(double seconds);
    void kill();
    void suspend();
    void resume();
    bool alive() const;

    /* All that it has written to stdout and stderr. */
    std::string output() const;

    /* The copy's main loop. `idle` returns how many seconds it may sleep. */
    static int serve(double (*idle)());

    /* Where the copy finds its end of the command socket. */
    static constexpr int COMMAND_FD = 3;

private:
    using Thunk = std::string (*)(const void *closure);

    template <typename Closure> static std::string run(const void *bytes)
    {
        const auto &closure = *static_cast<const Closure *>(bytes);
        using Result        = decltype(closure());

        if constexpr (std::is_void_v<Result>) {
            closure();
            return {};
        } else if constexpr (std::is_same_v<Result, std::string>) {
            return closure();
        } else {
            static_assert(std::is_trivially_copyable_v<Result>);
            Result result = closure();
            return {reinterpret_cast<const char *>(&result), sizeof(Result)};
        }
    }

    void send(Thunk thunk, const void *closure, size_t size);

    pid_t m_pid           = -1;
    int m_socket          = -1;
    int m_output          = -1;
    unsigned m_unanswered = 0;
};

/* The directory of this program. */
std::string build_directory();

#endif
