#!/bin/sh
# Provides Godot 4 for the addon's tests, as `godot` in a cache outside the checkout. It is the one in
# $GODOT or on PATH if there is one. Otherwise it is unpacked, with its libraries, from Debian's `sid`
# suite (about 0.5 GB), which leaves the machine's own apt sources and packages as they are.
set -eu

CACHE="${XDG_CACHE_HOME:-$HOME/.cache}/otel-gametrace/tools/godot"

is_godot_4() {
    "$1" --headless --version 2>/dev/null | grep -q '^4\.'
}

# `sid` changes daily and no version can be pinned, so a failure here does not fail the build.
skip() {
    rm -rf "$CACHE"
    echo "SKIPPED: THE GODOT ADDON IS NOT TESTED, since $1." \
        "Put Godot 4 on PATH, or name it in GODOT, and run this again." >&2
    exit 0
}

# Runs apt-get with sources, lists and downloads of its own, as if nothing were installed.
private_apt() {
    apt-get -qq -o Dir::Etc::sourcelist="$CACHE/apt/sources.list" -o Dir::Etc::sourceparts=- \
        -o Dir::Etc::preferences=/dev/null -o Dir::Etc::preferencesparts=/dev/null -o Dir::State="$CACHE/apt" \
        -o Dir::State::status="$CACHE/apt/status" -o Dir::Cache="$CACHE/apt" \
        -o Debug::NoLocking=true -o APT::Sandbox::User="$(id -un)" -c "$CACHE/apt/no-hooks.conf" "$@"
}

mkdir -p "$CACHE"
for name in "${GODOT:-}" godot4 godot; do
    if found=$(command -v "$name") && is_godot_4 "$found"; then
        case $found in /*) ;; *) found="$PWD/$found" ;; esac
        [ "$found" = "$CACHE/godot" ] || ln -sf "$found" "$CACHE/godot"
        exit 0
    elif [ -n "$name" ] && [ "$name" = "${GODOT:-}" ]; then
        echo "GODOT is $GODOT, which does not run as Godot 4. Correct it, or unset it." >&2
        exit 1
    fi
done
! is_godot_4 "$CACHE/godot" || exit 0

command -v apt-get >/dev/null || skip "there is no apt-get to download Godot with"
rm -rf "$CACHE"
mkdir -p "$CACHE/apt/lists/partial" "$CACHE/apt/archives/partial"
# shellcheck disable=SC2016
mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep '/debian/$' | head -n 1)
[ -n "$mirror" ] || skip "apt names no mirror of Debian"
echo "Setting up $CACHE, once." >&2
: >"$CACHE/apt/status"
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror sid main" \
    >"$CACHE/apt/sources.list"
# The machine's hooks would refresh or empty its own caches.
printf '#clear APT::Update::%s;\n' Pre-Invoke Post-Invoke Post-Invoke-Success >"$CACHE/apt/no-hooks.conf"
private_apt update --error-on=any || skip "the list of Debian's sid suite could not be read"
private_apt install --yes --download-only --no-install-recommends godot ||
    skip "Godot could not be downloaded"
for package in "$CACHE"/apt/archives/*.deb; do
    dpkg-deb -x "$package" "$CACHE/root" || skip "$package could not be unpacked"
done
rm -rf "$CACHE/apt"

# These libraries need the loader that came with them.
loader=$(find "$CACHE/root/usr/lib" -name 'ld-linux*.so.*' -type f | head -n 1)
program=$(find "$CACHE/root/usr/bin" "$CACHE/root/usr/games" -name 'godot*' -type f 2>/dev/null | head -n 1)
cat >"$CACHE/godot" <<END
#!/bin/sh
exec "$loader" --library-path "${loader%/*}:${loader%/*}/pulseaudio" "$program" "\$@"
END
chmod +x "$CACHE/godot"
is_godot_4 "$CACHE/godot" || skip "the Godot that was downloaded does not start"
