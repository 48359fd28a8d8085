/* SPDX-License-Identifier: BSD-3-Clause */

/* An endpoint from one peer to another, and checked transfers over it. */

#ifndef TEST_CONNECTION_H
#define TEST_CONNECTION_H

#include "meter.h"

#include <functional>
#include <gtest/gtest.h>

constexpr Kind IMPORTABLE[]   = {Kind::PLAIN, Kind::POOL, Kind::VMM};
constexpr Kind UNEXPORTABLE[] = {Kind::DEFAULT_POOL, Kind::PRIVATE_POOL,
                                 Kind::PRIVATE_VMM};
/* The default pool stands for the memory that its owner copies. */
constexpr Kind COMMON_KINDS[] = {Kind::PLAIN, Kind::POOL, Kind::VMM,
                                 Kind::DEFAULT_POOL};
constexpr Op OPS[]            = {Op::PUT, Op::GET};

/* A block of a scattered transfer, by its offsets in the two buffers. */
struct Block {
    size_t local;
    size_t remote;
    size_t length;
};

/* Made inside the peer, because a closure cannot carry a vector. */
using Layout = std::vector<Block> (*)();

class Connection {
public:
    Connection(Peer &from, Peer &to);
    Connection(const Connection &)            = delete;
    Connection &operator=(const Connection &) = delete;
    ~Connection();

    RemoteKey unpack(const Blob &key);
    void release(const RemoteKey &key);
    void post(Op op, const Memory &local, const Memory &remote,
              const RemoteKey &key);
    ucs_status_t flush();
    ucs_status_t transfer(Op op, const Memory &local, const Memory &remote,
                          const Blob &key);

    /* These move fresh bytes, and check that they arrive, and by `path`. */
    void expect(Op op, const Memory &local, const Memory &remote,
                const Blob &key, const char *path);
    void expect(Op op, const Memory &local, const Memory &remote,
                const RemoteKey &key, const char *path);
    void expect_put_and_get(const Memory &local, const Memory &remote,
                            const char *path);
    /* The same, between new buffers; the local one is plain. */
    void expect_put_and_get(Kind kind, size_t size, const char *path);
    /* Also checks that the bytes between the blocks are untouched. */
    void expect_scattered(Op op, const Memory &local, const Memory &remote,
                          Layout layout, const char *path);

    Peer &initiator;
    Peer &owner;
    Endpoint endpoint;
};

/* Two connected peers. */
struct Pair : private std::pair<std::unique_ptr<Peer>, std::unique_ptr<Peer>>,
              Connection {
    explicit Pair(Level level, const Env &env = {});
    Pair(Level level, const Env &initiator_env, const Env &owner_env);

    /* A two-sided message from the owner to the initiator. */
    void expect_message(Api api, const Memory &sent, const Memory &received,
                        const char *path);
    /* The same, for a caller that reads the path from the counters itself. */
    void expect_delivery(Api api, const Memory &sent, const Memory &received);

private:
    std::unique_ptr<Connection> m_back;
};

/* Inside a peer: gets `to` block by block, backwards so that no two join. */
void post_gets_backwards(Endpoint endpoint, const Memory &to, CUdeviceptr from,
                         const RemoteKey &key, size_t block);

/* A seed that no buffer holds yet. */
unsigned fresh_seed();

/* Runs one case of a loop. If it throws, it fails and the loop goes on. */
void run_case(const std::string &name, const std::function<void()> &body);

template <typename Cases, typename Body>
void for_each(const Cases &cases, const Body &body)
{
    for (const auto &each : cases) {
        run_case((testing::Message() << each).GetString(), [&] { body(each); });
    }
}

template <typename Case, typename Body>
void for_each(std::initializer_list<Case> cases, const Body &body)
{
    for_each<std::initializer_list<Case>>(cases, body);
}

#endif
