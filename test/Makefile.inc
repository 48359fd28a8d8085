# SPDX-License-Identifier: BSD-3-Clause

EXTRA_DIST += \
    test/abi/check \
    test/abi/compare.py \
    test/fuzz/key.c \
    test/fuzz/message.c \
    test/run

LOG_COMPILER = $(srcdir)/test/run

# Two makes at once would both build what `all` and the tests share.
test-programs: all
	$(MAKE) $(AM_MAKEFLAGS) check-programs

check-programs: $(check_LTLIBRARIES) $(check_PROGRAMS)

if HAVE_CUDA
parser_sources = \
    src/uct/cuda_pool/wire/message.c \
    src/uct/cuda_pool/wire/key.c \
    test/fuzz/properties.c

if HAVE_GTEST
TESTS          += cuda_pool_test
check_PROGRAMS += cuda_pool_test

harness_sources = \
    test/harness/check.cc \
    test/harness/check.h \
    test/harness/client.h \
    test/harness/connection.cc \
    test/harness/connection.h \
    test/harness/gpu.h \
    test/harness/long_kernel.cc \
    test/harness/long_kernel.h \
    test/harness/machine.cc \
    test/harness/machine.h \
    test/harness/main.cc \
    test/harness/meter.cc \
    test/harness/meter.h \
    test/harness/node.cc \
    test/harness/node.h \
    test/harness/peer.cc \
    test/harness/peer.h \
    test/harness/process.cc \
    test/harness/process.h \
    test/harness/ucp_node.cc \
    test/harness/ucp_node.h \
    test/harness/uct_node.cc \
    test/harness/uct_node.h \
    test/harness/usage.cc \
    test/harness/usage.h \
    test/harness/wire.h

cuda_pool_test_CPPFLAGS = $(AM_CPPFLAGS) -I$(srcdir)/test
# Peers run closures by their address, so every copy must load at the same one.
cuda_pool_test_LDFLAGS  = -no-install -no-pie $(UCX_LDFLAGS)
cuda_pool_test_LDADD    = libcuda_util.la -lgtest -lucp -luct -lucs -ldl
cuda_pool_test_SOURCES  = $(parser_sources) src/uct/cuda_pool/select.c \
    test/harness/gpu.cc

EXTRA_cuda_pool_test_SOURCES  = $(harness_sources) $(case_sources) \
    $(parity_sources)
nodist_cuda_pool_test_SOURCES = joined/cases1.cc joined/cases2.cc \
    joined/cases3.cc joined/cases4.cc joined/harness.cc joined/parity.cc

case_sources = \
    test/compare/case.cc \
    test/compare/case.h \
    test/compare/compare.cc \
    test/compare/job.cc \
    test/compare/job.h \
    test/compare/loopback.cc \
    test/compare/network.cc \
    test/compare/network.h \
    test/compare/path.cc \
    test/compare/path.h \
    test/compat/releases.cc \
    test/fuzz/properties.h \
    test/transport/ahead.cc \
    test/transport/allocation.cc \
    test/transport/burst.cc \
    test/transport/cache.cc \
    test/transport/cancel.cc \
    test/transport/churn.cc \
    test/transport/completion.cc \
    test/transport/containers.cc \
    test/transport/cuda_util.cc \
    test/transport/detour.cc \
    test/transport/exit.cc \
    test/transport/fabric.cc \
    test/transport/fallback.cc \
    test/transport/false_owner.cc \
    test/transport/faults.cc \
    test/transport/gpu_memory.cc \
    test/transport/guards.cc \
    test/transport/host_memory.cc \
    test/transport/lifetime.cc \
    test/transport/loading.cc \
    test/transport/machines.cc \
    test/transport/mailbox.cc \
    test/transport/model.cc \
    test/transport/notices.cc \
    test/transport/pacing.cc \
    test/transport/payload.cc \
    test/transport/peer_access.cc \
    test/transport/peer_failure.cc \
    test/transport/relay.cc \
    test/transport/running_kernel.cc \
    test/transport/scale.cc \
    test/transport/series.cc \
    test/transport/stopped_peer.cc \
    test/transport/successor.cc \
    test/transport/threads.cc \
    test/transport/transfer.cc \
    test/transport/workaround.cc \
    test/unit/kernel.cc \
    test/unit/parsers.cc \
    test/unit/prefetch.cc \
    test/unit/select.cc

parity_sources = \
    test/compare/features.cc \
    test/parity/conformance.cc \
    test/parity/device.cc \
    test/parity/device_node.cc \
    test/parity/device_node.h \
    test/parity/host.cc \
    test/parity/list.cc \
    test/parity/pointer.cc \
    test/parity/put_list.cc \
    test/parity/put_list.h

# It fills every buffer, which unoptimized takes a fifth of the tests' time.
test/harness/%-gpu.o: CXXFLAGS += -O2

joined/harness.cc: $(harness_sources) $(join_inputs)
	$(join_sources)

joined/parity.cc: $(parity_sources) $(join_inputs)
	$(join_sources)

# The cases are dealt into four units, so that they compile side by side and an
# edit compiles only a quarter again.
every_fourth = $(if $(word $1,$2),$(word $1,$2) \
    $(call every_fourth,$1,$(wordlist 5,$(words $2),$2)))

joined/cases1.cc: $(call every_fourth,1,$(case_sources))
joined/cases2.cc: $(call every_fourth,2,$(case_sources))
joined/cases3.cc: $(call every_fourth,3,$(case_sources))
joined/cases4.cc: $(call every_fourth,4,$(case_sources))
joined/cases%.cc: $(join_inputs)
	$(join_sources)

# The Thread suite alone, which is all that a build for ThreadSanitizer needs.
EXTRA_PROGRAMS             = cuda_pool_threads
CLEANFILES                += cuda_pool_threads
cuda_pool_threads_CPPFLAGS = $(cuda_pool_test_CPPFLAGS)
cuda_pool_threads_LDFLAGS  = $(cuda_pool_test_LDFLAGS)
cuda_pool_threads_LDADD    = $(cuda_pool_test_LDADD)
cuda_pool_threads_SOURCES  = test/harness/gpu.cc test/transport/threads.cc

nodist_cuda_pool_threads_SOURCES = joined/harness.cc

# The tests with AddressSanitizer's runtime, to load a module built with it.
CLEANFILES += cuda_pool_asan
cuda_pool_asan: cuda_pool_test
	$(AM_V_CXXLD)$(LIBTOOL) $(AM_V_lt) --tag=CXX --mode=link $(CXX) -pthread \
	    -fsanitize=address,undefined $(cuda_pool_test_LDFLAGS) $(LDFLAGS) -o $@ \
	    $(cuda_pool_test_OBJECTS) $(cuda_pool_test_LDADD) $(LIBS)

check_PROGRAMS           += libucp-future.so
libucp_future_so_SOURCES  = test/abi/future_ucp.c
libucp_future_so_CFLAGS   = $(AM_CFLAGS) -fPIC
libucp_future_so_LINK     = $(CC) $(CFLAGS) $(LDFLAGS) -shared \
                            $(UCX_LDFLAGS) -Wl,--no-as-needed -o $@
libucp_future_so_LDADD    = -lucp

# Code that is not position-independent gets copies of the variables it names.
check_PROGRAMS               += cuda_pool_copied_data
cuda_pool_copied_data_SOURCES = test/abi/copied_data.c
cuda_pool_copied_data_CFLAGS  = $(AM_CFLAGS) -fno-pic
cuda_pool_copied_data_LDFLAGS = -no-install -no-pie $(UCX_LDFLAGS)
cuda_pool_copied_data_LDADD   = -luct -lucs -ldl
else
require_gtest = \
    echo "make check needs googletest; install it and configure again" >&2; exit 1
endif

check_PROGRAMS        += cuda_pool_abi
cuda_pool_abi_SOURCES  = test/abi/declarations.c
cuda_pool_abi_CFLAGS   = $(AM_CFLAGS) -g -fno-eliminate-unused-debug-types

check-local: cuda_pool_abi
	@$(require_gtest)
	$(srcdir)/test/abi/check . $(UCX_PREFIX) || test $$? = 77

installcheck-local: sim
	LD_LIBRARY_PATH=$(abs_builddir)/sim UCX_NET_DEVICES=lo \
	    $(DESTDIR)$(bindir)/ucx_cuda_pool_info --test

# For clang-tidy: flags that suit every file of the language, one to a line.
print-c-flags:
	@printf '%s\n' $(DEFS) $(libtools_la_CPPFLAGS) \
	    $(ucx_cuda_pool_run_CPPFLAGS) $(AM_CFLAGS) $(CFLAGS)

print-cxx-flags:
	@printf '%s\n' $(cuda_pool_test_CPPFLAGS) $(filter-out -W%,$(AM_CXXFLAGS))

FUZZ_CC      = clang
FUZZ_SECONDS = 10
CLEANFILES  += fuzz_key fuzz_message

fuzz:
	for parser in key message; do \
	    $(FUZZ_CC) -g -O1 -fsanitize=fuzzer,address,undefined \
	        -fno-sanitize-recover=all $(AM_CPPFLAGS) -o fuzz_$$parser \
	        $(srcdir)/test/fuzz/$$parser.c \
	        $(addprefix $(srcdir)/,$(parser_sources)) && \
	    ./fuzz_$$parser -seed=1 -max_total_time=$(FUZZ_SECONDS) -max_len=512 \
	        -len_control=0 -use_value_profile=1 -verbosity=0 || exit 1; \
	done
endif
