/* SPDX-License-Identifier: BSD-3-Clause */

/* What every exported function of the driver starts with. */

#ifndef CUDA_SIM_ENTRY_H
#define CUDA_SIM_ENTRY_H

#include "state.h"

#define SIM_EXPORT extern "C" __attribute__((visibility("default")))

/* Starts the definition of a function that cuda.h declares. */
#define SIM_API SIM_EXPORT CUresult

/* The same for an exact symbol, which cuda.h may rename or lack. */
#define SIM_SYMBOL(_symbol, ...) \
    SIM_API sim_##_symbol(__VA_ARGS__) __asm__(#_symbol); \
    SIM_API sim_##_symbol(__VA_ARGS__)

/*
 * The same for a symbol that UCM hooks. UCM moves the first instructions
 * elsewhere, and gives up in silence unless it knows them all, so they are
 * spelled out here and do not depend on the compiler's flags.
 */
#if defined(__x86_64__)
#define SIM_PROLOGUE ".rept 3\n mov $0, %eax\n .endr\n jmp "
#else
#define SIM_PROLOGUE ".rept 6\n nop\n .endr\n b "
#endif
#define SIM_HOOKABLE(_symbol, ...) \
    __asm__(".pushsection .text\n .balign 16\n .globl " #_symbol "\n" \
            ".type " #_symbol ", %function\n" #_symbol ":\n" SIM_PROLOGUE \
            "sim_" #_symbol "\n .popsection"); \
    extern "C" __attribute__((used)) CUresult sim_##_symbol(__VA_ARGS__)

#define SIM_REQUIRE(_condition, _error) \
    do { \
        if (!(_condition)) { \
            return CUDA_ERROR_##_error; \
        } \
    } while (0)

#define SIM_TRY(_call) \
    do { \
        CUresult _result = (_call); \
        if (_result != CUDA_SUCCESS) { \
            return _result; \
        } \
    } while (0)

/*
 * Defines `call`, and returns unless the call may go ahead. It holds the lock,
 * so it comes before any shared_ptr.
 */
#define SIM_ENTER(_traits) \
    const sim::Call call(__func__, __builtin_return_address(0), (_traits)); \
    SIM_TRY(call.verdict)

namespace sim {

enum Trait : unsigned {
    ANY_THREAD = 0,
    /* Works before cuInit(). */
    EARLY = 1,
    /* Needs a current context that is alive and has no sticky error. */
    IN_CONTEXT = 2,
    /* "Potentially unsafe": not allowed during a stream capture. */
    UNSAFE = 4
};

/* Counts a call, injects its failure, and holds the driver's lock. */
class Call {
public:
    Call(const char *function, const void *caller, unsigned traits);
    Call(const Call &)            = delete;
    Call &operator=(const Call &) = delete;
    ~Call();

    CUresult verdict;
    /* Set with IN_CONTEXT. */
    Context *context = nullptr;
};

} // namespace sim

#endif
