# SPDX-License-Identifier: BSD-3-Clause
# --define 'configure_flags ...' names a UCX or a CUDA Toolkit elsewhere.
%{!?configure_flags: %global configure_flags --with-cuda=/usr/local/cuda}

Name:          ucx-cuda-pool
Version:       0.1.0
Release:       1%{?dist}
Summary:       UCX transport for CUDA pool, VMM and plain device memory
License:       BSD-3-Clause
Source0:       %{name}-%{version}.tar.gz
BuildRequires: gcc gcc-c++ make
BuildRequires: ucx-devel >= 1.18
Enhances:      ucx-cuda

%description
cuda_pool is a plugin for an unmodified UCX 1.18 to 1.23. It moves CUDA memory
between processes at the speed of a device copy, whichever allocator made it.

It binds at run time to the UCX and the CUDA driver that a program loads, and
so depends on neither. Start programs with ucx_cuda_pool_run.

%prep
%autosetup

%build
%configure %{configure_flags}
%make_build

%install
%make_install
find %{buildroot} -name '*.la' -delete

%post -p /sbin/ldconfig
%postun -p /sbin/ldconfig

%files
%license LICENSE
%doc README.md docs
%{_bindir}/ucx_cuda_pool_*
%{_includedir}/*
%{_libdir}/lib*.so*
%{_libdir}/pkgconfig/*.pc
%{_libdir}/ucx-cuda-pool/
%{_mandir}/man1/ucx_cuda_pool_*.1*
