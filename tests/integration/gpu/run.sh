#!/usr/bin/env bash
# Checks Oarlock against the vendors' own headers and libraries, on a machine with no GPU. They are unpacked into
# target/vendor, and nothing is installed. `--large` adds rocBLAS, MIOpen, hipRAND, rocRAND and RCCL (600 MB).
# It needs Debian's apt, and .venv on the PATH.
set -euo pipefail

cd "$(dirname "$0")/../../.."
export VENDOR=$PWD/target/vendor
mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | sed -n '\|/debian/$|p' | sort -u | tail -1)

# unpack RELEASE install|download PACKAGE...: with or without what they depend on.
unpack() {
    local root=$VENDOR/$1 state=$VENDOR/apt-$1 stamp
    stamp=$state/$(cksum <<<"$*" | cut -d' ' -f1).done
    [ -e "$stamp" ] && return
    local apt=(apt-get -qq -y --no-install-recommends -o Acquire::Languages=none -o APT::Sandbox::User="$(id -un)"
        -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts=/dev/null
        -o Dir::State="$state" -o Dir::State::Status="$state/status" -o Dir::Cache="$state")
    mkdir -p "$root" "$state"/{lists,archives}/partial
    touch "$state/status"
    echo "deb $mirror $1 main non-free" >"$state/sources.list"
    [ -n "$(find "$state/lists" -name '*Packages*' -mmin -60)" ] || "${apt[@]}" update
    (cd "$state/archives" && "${apt[@]}" --download-only "${@:2}")
    for package in "$state"/archives/*.deb; do
        dpkg -x "$package" "$root" && rm "$package"
    done
    touch "$stamp"
}

# Only Debian's unstable release has a ROCm that is new enough for Triton.
unpack sid install '?name(^libamdhip64-[6-9]$)' '?name(^libhiprtc.*[6-9]$)' libroctx64-4
unpack sid download lib{amdhip64,rocblas,miopen,hiprand,rocrand,rccl,roctx}-dev
unpack trixie download libcuda1
if [ "${1:-}" = --large ]; then
    export VENDOR_LARGE=1
    unpack sid install '?name(^librocblas[4-9]$)' libmiopen1 libhiprand1 librocrand1
    unpack trixie install librccl1
fi
# PyTorch has brought NVIDIA's other libraries.
uv pip install --quiet --no-deps --target "$VENDOR/site-packages" nvidia-curand nvidia-cuda-crt

site=$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
VENDOR_HEADERS=$(printf '%s:' "$VENDOR/sid/usr/include" {"$site","$VENDOR/site-packages"}/nvidia/*/include)
export VENDOR_HEADERS=${VENDOR_HEADERS%:}
cargo test --locked --quiet -p oarlock-gpu --test headers -- --ignored
pytest --quiet -s --exitfirst --tb=short tests/integration/gpu/{real_libraries,stand_in_libraries,old_driver,every_op}.py
