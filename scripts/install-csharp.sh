#!/bin/sh
# Installs the .NET 8 SDK and Mono for the C# client's tests, unless the machine has both. They go
# into a cache outside the checkout (about 1.2 GB).
set -eu

PREFIX="${XDG_CACHE_HOME:-$HOME/.cache}/otel-gametrace/tools/dotnet"
export DOTNET_CLI_TELEMETRY_OPTOUT=1 DOTNET_NOLOGO=1

if [ -x "$PREFIX/lib/dotnet/dotnet" ] && [ -x "$PREFIX/bin/mono" ]; then
    exit
fi
if command -v mono >/dev/null && dotnet --list-sdks 2>/dev/null | grep -q '^8\.'; then
    exit
fi
if ! command -v micromamba >/dev/null; then
    echo "The C# client is not tested. Install the .NET 8 SDK and Mono, or micromamba." >&2
    [ -z "${CI:-}" ]
    exit
fi
rm -rf "$PREFIX" # An install that was cut short may have left part of it.
micromamba create --quiet --yes --prefix "$PREFIX" --override-channels -c conda-forge \
    dotnet-sdk=8 mono=6.12.0.199
