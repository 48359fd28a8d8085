/* SPDX-License-Identifier: BSD-3-Clause */

/* Lone requests to an owner, and their replies, pass through shared memory. */

#include "harness/client.h"
#include "harness/connection.h"

#include <fcntl.h>
#include <sys/mman.h>

namespace {

/* The layout that other releases rely on. */
struct Mailbox {
    enum : uint32_t {
        OPEN    = 1,
        KNOCKED = 2,
        HERE    = 1
    };

    std::atomic<uint32_t> door;
    std::atomic<uint32_t> reply;
    uint64_t size;
    char packet[(20 * KiB) - 16];
};

struct Owner : Peer {
    Owner()
        : Peer(Level::UCT, {CUDA_SIM_ENV_DELAY_US "=0"}),
          memory(create(Kind::DEFAULT_POOL, MiB)), key(parse(pack(memory)))
    {
        fill(memory, 1);
    }

    Memory memory;
    Key key;
};

class MailClient : public Client {
public:
    MailClient(const Key &key, size_t size, int seals)
        : Client(key), m_ticket(key.ticket),
          m_fd(memfd_create("mailbox", MFD_CLOEXEC | MFD_ALLOW_SEALING)),
          m_mailbox(static_cast<Mailbox *>(mmap(nullptr, sizeof(Mailbox),
                                                PROT_READ | PROT_WRITE,
                                                MAP_SHARED, m_fd, 0)))
    {
        CHECK(m_mailbox != MAP_FAILED);
        resize(size);
        CHECK(fcntl(m_fd, F_ADD_SEALS, seals) == 0);
        greet(UCT_CUDA_POOL_MSG_RELAY_HELLO, m_fd);
    }

    ~MailClient()
    {
        munmap(m_mailbox, sizeof(Mailbox));
        close(m_fd);
    }

    void resize(size_t size) const
    {
        CHECK(ftruncate(m_fd, size) == 0);
    }

    bool is_served() const
    {
        return ask(inline_get(m_ticket, 8)) == pattern(1, 8);
    }

    /* The door is open for a moment after each reply by the socket. */
    void knock(const std::string &packet, uint64_t size)
    {
        uint32_t door = 0;

        memcpy(m_mailbox->packet, packet.data(), packet.size());
        m_mailbox->size  = size;
        m_mailbox->reply = 0;
        for (double end = now() + 20; now() < end;) {
            CHECK(is_served());
            for (double moment = now() + 1e-3; now() < moment;) {
                door = Mailbox::OPEN;
                if (m_mailbox->door.compare_exchange_strong(door,
                                                            Mailbox::KNOCKED)) {
                    return;
                }
            }
        }
        fail("the owner never opened the mailbox");
    }

    std::string answer() const
    {
        CHECK(within(5, [this] { return m_mailbox->reply == Mailbox::HERE; }));
        return {m_mailbox->packet + sizeof(uct_cuda_pool_header_t),
                m_mailbox->size - sizeof(uct_cuda_pool_header_t)};
    }

private:
    uct_cuda_pool_ticket_t m_ticket;
    int m_fd;
    Mailbox *m_mailbox;
};

} // namespace

TEST(TransferMailbox, CarriesSmallOperationsThatFollowEachOther)
{
    Pair pair(Level::UCT, {CUDA_SIM_ENV_DELAY_US "=0"});
    Memory local  = pair.initiator.create(Kind::DEFAULT_POOL, MiB);
    Memory remote = pair.owner.create(Kind::DEFAULT_POOL, MiB);
    RemoteKey key = pair.unpack(pair.owner.pack(remote));
    /* Lengths up to twice what the mailbox takes. Every third op has company.
     */
    auto move_all = [&](Op op) {
        CHECK_OK(pair.initiator.call([=, ep = pair.endpoint] {
            for (size_t at = 0, i = 0; at < local.size; ++i) {
                size_t length =
                        std::min(local.size - at, (size_t{1} << (i % 16)) + i);

                node().post(op, ep, local.slice(at, length),
                            remote.address + at, key);
                at += length;
                while ((i % 3 != 0) &&
                       (Outstanding::of_this_thread().count > 0)) {
                    node().progress();
                }
            }
            return node().wait();
        }));
    };

    for_each(OPS, [&](Op op) {
        bool put      = op == Op::PUT;
        unsigned seed = fresh_seed();
        Meter meter{&pair.initiator};

        (put ? pair.initiator : pair.owner).fill(put ? local : remote, seed);
        move_all(op);
        EXPECT_TRUE((put ? pair.owner : pair.initiator)
                            .holds(put ? remote : local, seed));
        meter.expect_carried(Kind::DEFAULT_POOL, "relay_host", local.size);
    });
    pair.release(key);
}

TEST(TransferMailbox, SparesTheSocket)
{
    need_simulator("count system calls");
    Pair pair(Level::UCT, {CUDA_SIM_ENV_DELAY_US "=0"});
    Memory local  = pair.initiator.create(Kind::DEFAULT_POOL, 8);
    Memory remote = pair.owner.create(Kind::DEFAULT_POOL, MiB);
    RemoteKey key = pair.unpack(pair.owner.pack(remote));

    pair.owner.fill(remote, 1);
    EXPECT_TRUE(pair.initiator.call([=, ep = pair.endpoint] {
        sim().watch(CUDA_SIM_MODULE);
        for (double end = now() + 20; now() < end;) {
            sim().reset_calls();
            node().post(Op::GET, ep, local, remote.address, key);
            uint64_t sends = sim().calls("sendmsg", CUDA_SIM_MODULE);
            while (Outstanding::of_this_thread().count > 0) {
                node().progress();
            }
            CHECK_OK(node().wait());
            if (sends == 0) {
                return true;
            }
        }
        return false;
    }));
    EXPECT_TRUE(pair.initiator.holds(local, 1));
    pair.release(key);
}

TEST(Guard, OwnerAnswersInTheMailboxWhatFitsThere)
{
    Owner owner;
    MailClient client(owner.key, sizeof(Mailbox), F_SEAL_SHRINK);
    std::string request = inline_get(owner.key.ticket, 16 * KiB);

    client.knock(request, request.size());
    EXPECT_TRUE(client.answer() == pattern(1, 16 * KiB));

    /* This reply comes by the socket, before that of the request after it. */
    request = inline_get(owner.key.ticket, 64 * KiB);
    client.knock(request, request.size());
    EXPECT_TRUE(client.ask(inline_get(owner.key.ticket, 8)) ==
                pattern(1, 64 * KiB));
}

TEST(Guard, OwnerHangsUpOnMalformedMail)
{
    Owner owner;
    std::string request = inline_get(owner.key.ticket, 8);

    for_each({uint64_t{0}, request.size() - 1, sizeof(Mailbox), UINT64_MAX},
             [&](uint64_t size) {
                 MailClient client(owner.key, sizeof(Mailbox), F_SEAL_SHRINK);

                 client.knock(request, size);
                 EXPECT_FALSE(client.is_served());
             });
}

TEST(Guard, OwnerLeavesAMailboxAloneThatIsShortOrCouldShrink)
{
    Owner owner;
    MailClient unsealed(owner.key, sizeof(Mailbox), 0);
    MailClient empty(owner.key, 0, F_SEAL_SHRINK);

    EXPECT_TRUE(unsealed.is_served());
    unsealed.resize(0);
    for (int i = 0; i < 2; ++i) {
        EXPECT_TRUE(unsealed.is_served());
        EXPECT_TRUE(empty.is_served());
    }
}
