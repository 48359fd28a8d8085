/* SPDX-License-Identifier: BSD-3-Clause */

/* A wrong guess only loses time, so no transfer would show one. */

#include "cuda_pool/copy/prefetch.h"

#include <gtest/gtest.h>
#include <set>

TEST(UnitPrefetch, FetchesEachRequestOfTheNextWindow)
{
    constexpr unsigned SIZE = UCT_CUDA_POOL_WINDOW_SIZE;
    std::set<unsigned> fetched;

    for (unsigned index = 3 * SIZE; index < 4 * SIZE; ++index) {
        fetched.insert(uct_cuda_pool_far_index(index));
    }
    EXPECT_EQ(fetched.size(), SIZE);
    EXPECT_EQ(*fetched.begin(), 4 * SIZE);
    EXPECT_EQ(*fetched.rbegin(), (5 * SIZE) - 1);
}

TEST(UnitPrefetch, GuessesTheRequestsOfAPoolThatGrows)
{
    constexpr unsigned PERIOD  = UCT_CUDA_POOL_REQUEST_PERIOD;
    constexpr uintptr_t STRIDE = 41088;
    /* UCP hands out each chunk's requests from its end. */
    auto request = [](unsigned index) {
        return ((index / PERIOD) + 1) * STRIDE -
               (index % PERIOD) * uintptr_t{320};
    };
    uct_cuda_pool_trail_t trail = {};

    for (unsigned index = 0; index < PERIOD + 50; ++index) {
        uct_cuda_pool_trail_follow(
                &trail, reinterpret_cast<uct_completion_t *>(request(index)));
    }
    for (unsigned later = trail.count; later < 6 * PERIOD; ++later) {
        ASSERT_EQ(uct_cuda_pool_trail_guess(&trail, later, STRIDE),
                  request(later))
                << later;
    }
}
