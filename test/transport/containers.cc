/* SPDX-License-Identifier: BSD-3-Clause */

/* Peers in namespaces of their own, as containers and pods have. */

#include "harness/connection.h"

#include <unistd.h>

namespace {

/* System V shared memory leaves a network namespace, but its wakeups do not. */
const Env ACROSS_NETWORKS = {"UCX_TLS=cuda_pool,cuda_copy,sysv",
                             "UCX_ADAPTIVE_PROGRESS=n"};

void expect_every_kind(Peer &initiator, Peer &owner)
{
    Connection connection(initiator, owner);

    connection.expect_put_and_get(Kind::POOL, 3 * MiB, DIRECT);
    connection.expect_put_and_get(Kind::VMM, 3 * MiB, DIRECT);
    /* Whether a legacy handle opens here is up to the driver. */
    connection.expect_put_and_get(Kind::PLAIN, 3 * MiB, ANY_PATH);
    connection.expect_put_and_get(Kind::DEFAULT_POOL, 3 * MiB, RELAYED);
}

} // namespace

TEST(Container, SeparatePidNamespacesWithEqualPids)
{
    auto launcher = need_namespaces({"--pid", "--mount-proc"});
    Env tcp_only  = {"UCX_TLS=cuda_pool,cuda_copy,tcp"};
    Peer initiator(Level::UCP, tcp_only, launcher);
    Peer owner(Level::UCP, tcp_only, launcher);

    EXPECT_EQ(initiator.call([] { return getpid(); }),
              owner.call([] { return getpid(); }));
    expect_every_kind(initiator, owner);
}

TEST(Container, SeparateNetworksWithASharedSocketDirectory)
{
    auto launcher = need_namespaces({"--net", "--pid", "--mount-proc"});
    Scratch shared;
    Env env = {"UCX_CUDA_POOL_SOCKET_DIR=" + shared.path};
    Peer initiator(Level::UCT, env, launcher);
    Peer owner(Level::UCT, env, launcher);

    expect_every_kind(initiator, owner);
}

TEST(Container, NothingSharedFallsBackAtOnceAndSaysWhy)
{
    need_no_imex();
    Peer initiator(Level::UCP, ACROSS_NETWORKS);
    Peer owner(Level::UCP, ACROSS_NETWORKS, need_namespaces({"--net"}));

    initiator.finish();
    owner.finish();
    double start = now();
    Connection connection(initiator, owner);
    for (Kind kind : {Kind::POOL, Kind::VMM, Kind::DEFAULT_POOL}) {
        connection.expect_put_and_get(kind, 64 * KiB, ELSEWHERE);
    }

    /* Less than one timeout. */
    EXPECT_LT(now() - start, 9);
    expect_explained(initiator, "no_socket");
}

TEST(Container, UnusableSocketDirectoryIsNamedAndUcxCarriesOn)
{
    for (auto [directory, message] :
         {std::pair{std::string("/dev/null/missing"), "/dev/null/missing"},
          std::pair{"/" + std::string(200, 'x'), "the limit is"}}) {
        Pair pair(Level::UCP, {}, {"UCX_CUDA_POOL_SOCKET_DIR=" + directory});

        pair.owner.expect_errors();
        pair.expect_put_and_get(Kind::VMM, 64 * KiB, ELSEWHERE);
        EXPECT_GT(pair.owner.logged(message), 0U);
    }
}
