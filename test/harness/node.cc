/* SPDX-License-Identifier: BSD-3-Clause */

#include "node.h"

#include <cstring>
#include <ostream>

Blob Blob::copy_of(const void *bytes, size_t size)
{
    Blob blob = {size, {}};

    CHECK(size <= sizeof(blob.data));
    memcpy(blob.data, bytes, size);
    return blob;
}

std::ostream &operator<<(std::ostream &stream, Op op)
{
    return stream << ((op == Op::PUT) ? "put" : "get");
}

Outstanding &Outstanding::of_this_thread()
{
    static thread_local Outstanding outstanding;

    return outstanding;
}

void Outstanding::complete(ucs_status_t result)
{
    ucs_status_t no_error = UCS_OK;

    status.compare_exchange_strong(no_error, result);
    --count;
}

ucs_status_t Node::wait()
{
    Outstanding &outstanding = Outstanding::of_this_thread();
    double deadline          = now() + 20;

    while (outstanding.count > 0) {
        if (progress() == 0) {
            CHECK(now() < deadline);
            pause_for(10e-6);
        }
    }
    /* Below zero, something completed twice. */
    CHECK(outstanding.count == 0);
    return outstanding.status.exchange(UCS_OK);
}

ucs_status_t Node::flush(Endpoint endpoint)
{
    post_flush(endpoint);
    return wait();
}

ucs_status_t Node::transfer(Op op, Endpoint endpoint, const Memory &local,
                            CUdeviceptr remote, const Blob &key)
{
    RemoteKey unpacked = unpack(endpoint, key);

    if (unpacked.status != UCS_OK) {
        return unpacked.status;
    }
    post(op, endpoint, local, remote, unpacked);
    ucs_status_t status = flush(endpoint);
    release(unpacked);
    return status;
}
