#!/bin/sh
# Takes a fresh Debian or Ubuntu machine to a running or a tested tensord.
set -eu

root=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd)

usage() {
    cat <<END
usage: ./bootstrap.sh run [ARGS]   build, then 'tensord serve ARGS' (the demo if there are none)
       ./bootstrap.sh check        build, then run the tests
       ./bootstrap.sh build        only build, into build/tensord

Each first installs the packages that it lacks, with sudo unless you are root.
END
}

in_build() {
    make -s --no-print-directory -j "$(nproc)" -C "$root/build" "$@"
}

# Arguments are further groups of packages.
build() {
    "$root/scripts/install-packages" build "$@"
    [ -f "$root/configure" ] || (cd "$root" && autoreconf --install)
    if [ ! -f "$root/build/Makefile" ]; then
        mkdir -p "$root/build"
        (cd "$root/build" && ../configure --quiet)
    fi
    in_build
}

case ${1-}:$# in
run:*)
    shift
    build >&2
    exec "$root/build/tensord" serve "$@"
    ;;
check:1)
    build check
    # An earlier `run` may have configured the build before CMocka was there.
    if grep -q '^CMOCKA_LIBS = *$' "$root/build/Makefile"; then
        (cd "$root/build" && ./config.status --quiet --recheck)
    fi
    "$root/scripts/python-env"
    in_build check
    ;;
build:1) build ;;
-h:1 | --help:1) usage ;;
*)
    usage >&2
    exit 2
    ;;
esac
