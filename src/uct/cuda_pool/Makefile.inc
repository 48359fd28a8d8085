# SPDX-License-Identifier: BSD-3-Clause

# UCX opens the name whose suffix is its own: .so, .so.0 or .so.0.0.0.
plugindir          = $(libdir)/ucx-cuda-pool
plugin_LTLIBRARIES = libuct_cudapool.la
plugin_names       = libuct_cudapool.so libuct_cudapool.so.0 \
                     libuct_cudapool.so.0.0.0

pkginclude_HEADERS += src/uct/cuda_pool/api.h

libuct_cudapool_la_CFLAGS  = $(AM_CFLAGS) -fvisibility=hidden
libuct_cudapool_la_LIBADD  = libcuda_util.la
libuct_cudapool_la_LDFLAGS = -version-info 0:0:0 -Wl,-z,defs -Wl,-z,nodelete \
    -Wl,--version-script=$(srcdir)/src/uct/cuda_pool/exports.map
libuct_cudapool_la_SOURCES = \
    src/uct/cuda_pool/alloc.c \
    src/uct/cuda_pool/alloc.h \
    src/uct/cuda_pool/cuda_ipc.c \
    src/uct/cuda_pool/cuda_ipc.h \
    src/uct/cuda_pool/device.c \
    src/uct/cuda_pool/device.h \
    src/uct/cuda_pool/enable.c \
    src/uct/cuda_pool/enable.h \
    src/uct/cuda_pool/ep.c \
    src/uct/cuda_pool/ep.h \
    src/uct/cuda_pool/ep_burst.c \
    src/uct/cuda_pool/ep_list.c \
    src/uct/cuda_pool/ep_order.c \
    src/uct/cuda_pool/ep_rma.c \
    src/uct/cuda_pool/ep_rma.h \
    src/uct/cuda_pool/ep_stage.c \
    src/uct/cuda_pool/hooks.c \
    src/uct/cuda_pool/hooks.h \
    src/uct/cuda_pool/iface.c \
    src/uct/cuda_pool/iface.h \
    src/uct/cuda_pool/md.c \
    src/uct/cuda_pool/md.h \
    src/uct/cuda_pool/module.c \
    src/uct/cuda_pool/process.c \
    src/uct/cuda_pool/process.h \
    src/uct/cuda_pool/reach.c \
    src/uct/cuda_pool/reach.h \
    src/uct/cuda_pool/select.c \
    src/uct/cuda_pool/select.h \
    src/uct/cuda_pool/wakeup.c \
    src/uct/cuda_pool/wakeup.h \
    src/uct/cuda_pool/worker.h \
    src/uct/cuda_pool/abi/bind.c \
    src/uct/cuda_pool/abi/bind.h \
    src/uct/cuda_pool/abi/layout.c \
    src/uct/cuda_pool/abi/layout.h \
    src/uct/cuda_pool/abi/parser.c \
    src/uct/cuda_pool/abi/parser.h \
    src/uct/cuda_pool/abi/private.h \
    src/uct/cuda_pool/abi/stats.c \
    src/uct/cuda_pool/abi/stats.h \
    src/uct/cuda_pool/abi/transport.c \
    src/uct/cuda_pool/abi/transport.h \
    src/uct/cuda_pool/abi/type_cache.c \
    src/uct/cuda_pool/abi/type_cache.h \
    src/uct/cuda_pool/abi/ucx.c \
    src/uct/cuda_pool/abi/ucx.h \
    src/uct/cuda_pool/base/cause.c \
    src/uct/cuda_pool/base/cause.h \
    src/uct/cuda_pool/base/clock.h \
    src/uct/cuda_pool/base/config.c \
    src/uct/cuda_pool/base/config.h \
    src/uct/cuda_pool/base/counters.c \
    src/uct/cuda_pool/base/counters.h \
    src/uct/cuda_pool/base/cpu_copy.c \
    src/uct/cuda_pool/base/cpu_copy.h \
    src/uct/cuda_pool/base/descriptor.c \
    src/uct/cuda_pool/base/descriptor.h \
    src/uct/cuda_pool/base/identity.c \
    src/uct/cuda_pool/base/identity.h \
    src/uct/cuda_pool/base/log.h \
    src/uct/cuda_pool/base/path.h \
    src/uct/cuda_pool/base/thread.c \
    src/uct/cuda_pool/base/thread.h \
    src/uct/cuda_pool/copy/barrier.c \
    src/uct/cuda_pool/copy/barrier.h \
    src/uct/cuda_pool/copy/batch.c \
    src/uct/cuda_pool/copy/batch.h \
    src/uct/cuda_pool/copy/busy.h \
    src/uct/cuda_pool/copy/gather.h \
    src/uct/cuda_pool/copy/group.c \
    src/uct/cuda_pool/copy/group.h \
    src/uct/cuda_pool/copy/kernel.c \
    src/uct/cuda_pool/copy/kernel.h \
    src/uct/cuda_pool/copy/kernel_args.h \
    src/uct/cuda_pool/copy/kernel_copy.h \
    src/uct/cuda_pool/copy/mapped.h \
    src/uct/cuda_pool/copy/prefetch.h \
    src/uct/cuda_pool/copy/queue.c \
    src/uct/cuda_pool/copy/queue.h \
    src/uct/cuda_pool/copy/remote.h \
    src/uct/cuda_pool/copy/series.h \
    src/uct/cuda_pool/copy/shared_gpu/detour.c \
    src/uct/cuda_pool/copy/shared_gpu/detour.h \
    src/uct/cuda_pool/copy/shared_gpu/staging.c \
    src/uct/cuda_pool/copy/stream.c \
    src/uct/cuda_pool/copy/stream.h \
    src/uct/cuda_pool/export/agent.c \
    src/uct/cuda_pool/export/agent.h \
    src/uct/cuda_pool/export/hold.c \
    src/uct/cuda_pool/export/hold.h \
    src/uct/cuda_pool/export/lease.c \
    src/uct/cuda_pool/export/lease.h \
    src/uct/cuda_pool/export/pack.c \
    src/uct/cuda_pool/export/pack.h \
    src/uct/cuda_pool/export/region.c \
    src/uct/cuda_pool/export/region.h \
    src/uct/cuda_pool/export/session.c \
    src/uct/cuda_pool/export/session.h \
    src/uct/cuda_pool/gpu/call.h \
    src/uct/cuda_pool/gpu/context.c \
    src/uct/cuda_pool/gpu/context.h \
    src/uct/cuda_pool/gpu/pair.c \
    src/uct/cuda_pool/gpu/pair.h \
    src/uct/cuda_pool/gpu/pinned.c \
    src/uct/cuda_pool/gpu/pinned.h \
    src/uct/cuda_pool/import/ahead.c \
    src/uct/cuda_pool/import/ahead.h \
    src/uct/cuda_pool/import/cache.c \
    src/uct/cuda_pool/import/cache.h \
    src/uct/cuda_pool/import/churn.c \
    src/uct/cuda_pool/import/churn.h \
    src/uct/cuda_pool/import/closer.c \
    src/uct/cuda_pool/import/closer.h \
    src/uct/cuda_pool/import/map.c \
    src/uct/cuda_pool/import/map.h \
    src/uct/cuda_pool/import/open.c \
    src/uct/cuda_pool/import/open.h \
    src/uct/cuda_pool/import/peer.c \
    src/uct/cuda_pool/import/peer.h \
    src/uct/cuda_pool/import/pointer.c \
    src/uct/cuda_pool/import/pointer.h \
    src/uct/cuda_pool/import/reaper.c \
    src/uct/cuda_pool/import/reaper.h \
    src/uct/cuda_pool/import/request.c \
    src/uct/cuda_pool/import/request.h \
    src/uct/cuda_pool/import/rkey.c \
    src/uct/cuda_pool/import/rkey.h \
    src/uct/cuda_pool/import/segment.h \
    src/uct/cuda_pool/import/unpack.c \
    src/uct/cuda_pool/import/unpack.h \
    src/uct/cuda_pool/mem/directory.c \
    src/uct/cuda_pool/mem/directory.h \
    src/uct/cuda_pool/mem/extents.c \
    src/uct/cuda_pool/mem/extents.h \
    src/uct/cuda_pool/mem/host.c \
    src/uct/cuda_pool/mem/host.h \
    src/uct/cuda_pool/mem/kind.h \
    src/uct/cuda_pool/mem/parent.c \
    src/uct/cuda_pool/mem/plain.c \
    src/uct/cuda_pool/mem/pool.c \
    src/uct/cuda_pool/mem/query.c \
    src/uct/cuda_pool/mem/query.h \
    src/uct/cuda_pool/mem/vmm.c \
    src/uct/cuda_pool/relay/bounce.c \
    src/uct/cuda_pool/relay/bounce.h \
    src/uct/cuda_pool/relay/channel.c \
    src/uct/cuda_pool/relay/channel.h \
    src/uct/cuda_pool/relay/client.c \
    src/uct/cuda_pool/relay/client.h \
    src/uct/cuda_pool/relay/connection.c \
    src/uct/cuda_pool/relay/connection.h \
    src/uct/cuda_pool/relay/frag.c \
    src/uct/cuda_pool/relay/frag.h \
    src/uct/cuda_pool/relay/local.c \
    src/uct/cuda_pool/relay/local.h \
    src/uct/cuda_pool/relay/poller.c \
    src/uct/cuda_pool/relay/poller.h \
    src/uct/cuda_pool/relay/request.c \
    src/uct/cuda_pool/relay/request.h \
    src/uct/cuda_pool/relay/serve.c \
    src/uct/cuda_pool/relay/serve.h \
    src/uct/cuda_pool/relay/server.c \
    src/uct/cuda_pool/relay/server.h \
    src/uct/cuda_pool/wire/address.h \
    src/uct/cuda_pool/wire/key.c \
    src/uct/cuda_pool/wire/key.h \
    src/uct/cuda_pool/wire/mailbox.c \
    src/uct/cuda_pool/wire/mailbox.h \
    src/uct/cuda_pool/wire/message.c \
    src/uct/cuda_pool/wire/message.h \
    src/uct/cuda_pool/wire/socket.c \
    src/uct/cuda_pool/wire/socket.h

kernel_source = src/uct/cuda_pool/copy/kernel.cu
kernel_inputs = $(kernel_source) src/uct/cuda_pool/copy/kernel_copy.h \
                src/uct/cuda_pool/copy/kernel_args.h
kernel_nvcc   = $(NVCC) -Wno-deprecated-gpu-targets $(srcdir)/$(kernel_source)

# Drivers before CUDA 12.4's cannot read the newer kinds of compression.
kernel.fatbin: $(kernel_inputs)
	$(AM_V_GEN)$(kernel_nvcc) $(NVCC_GENCODE) --no-compress -fatbin -o $@

# A driver refuses PTX whose version is above its own, and nvcc always writes its
# latest. The kernel uses nothing newer than 8.0, which is CUDA 12.0's.
kernel.ptx: $(kernel_inputs)
	$(AM_V_GEN)$(kernel_nvcc) -arch=compute_75 -ptx -o $@.new && \
	    sed -i 's/^\.version .*/.version 8.0/' $@.new && mv $@.new $@

# Each as a C array. The driver reads PTX up to a zero.
kernel_image.inc: kernel.fatbin kernel.ptx
	$(AM_V_GEN)for kind in fatbin ptx; do \
	    echo "static _Alignas(8) const unsigned char kernel_$${kind}[] = {"; \
	    od -An -v -tu1 kernel.$$kind | sed 's/[0-9]\{1,\}/&,/g'; \
	    echo '0};'; \
	done >$@

# For UCX_PLUGIN_PATH, a folder with the module and nothing else.
plugin/libuct_cudapool.so: | libuct_cudapool.la
	$(AM_V_GEN)$(MKDIR_P) plugin && for name in $(plugin_names); do \
	    ln -sf ../.libs/$$name plugin/$$name; done

noinst_DATA    = plugin/libuct_cudapool.so
BUILT_SOURCES += kernel_image.inc
CLEANFILES    += kernel.fatbin kernel.ptx kernel_image.inc \
                 $(plugin_names:%=plugin/%)
EXTRA_DIST    += $(kernel_source) src/uct/cuda_pool/exports.map
