#!/bin/sh
# Generates the configure script in a git checkout.
exec autoreconf --install "$(dirname "$0")"
