# What Ebb's scripts share: finding what is missing, installing it and configuring a build.
# shellcheck shell=bash

root=$(cd -- "$(dirname -- "${BASH_SOURCE[0]}")/../.." && pwd)
venv=$root/.venv
PATH=$venv/bin:$PATH
# shellcheck disable=SC2034 # for the scripts that source this one
cores=$(nproc)
least_meson=1.3
fashion_mnist=/usr/share/datasets/fashion-mnist

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }

die() {
  say "$@"
  exit 1
}

# Prints the comment that opens the running script.
usage() { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"; }

runs() { "$@" >/dev/null 2>&1; }

# CXX may hold several words, as in "ccache g++".
read -ra compiler <<<"${CXX:-c++}"

has_header() { runs "${compiler[@]}" -std=c++20 -E -x c++ - <<<"#include <$1>"; }

has_library() { runs pkg-config --exists "$1" || has_header "$2"; }

has_meson() {
  local version
  version=$(meson --version 2>/dev/null) && printf '%s\n' "$least_meson" "$version" | sort -CV
}

# Whether what a package provides works here, however it was installed.
is_usable() {
  case $1 in
    g++) has_header span ;;
    g++-aarch64-linux-gnu) runs aarch64-linux-gnu-g++ --version ;;
    qemu-user) runs qemu-aarch64 --version ;;
    clang) runs clang++ --version ;;
    ninja-build) runs ninja --version ;;
    libeigen3-dev) has_library eigen3 eigen3/Eigen/Core ;;
    libfmt-dev) has_library fmt fmt/core.h ;;
    nlohmann-json3-dev) has_library nlohmann_json nlohmann/json_fwd.hpp ;;
    zlib1g-dev) has_library zlib zlib.h ;;
    libdeflate-dev) runs pkg-config --exists libdeflate ;;
    libzip-dev) runs pkg-config --exists libzip ;;
    libdlpack-dev) has_header dlpack/dlpack.h ;;
    libpng-dev) has_library libpng png.h ;;
    libjpeg-dev) runs pkg-config --exists libjpeg ;;
    libpcre2-dev) runs pkg-config --exists libpcre2-8 ;;
    libutf8proc-dev) runs pkg-config --exists libutf8proc ;;
    libprotobuf-dev) runs pkg-config --exists protobuf ;;
    libonnx-dev) has_header onnx/onnx-ml.pb.h ;;
    libonnx-testdata) [[ -d /usr/share/libonnx-testdata/data/node ]] ;;
    doctest-dev) has_library doctest doctest/doctest.h ;;
    libcli11-dev) has_library CLI11 CLI/Version.hpp ;;
    libopenmpi-dev) runs mpicxx --version ;;
    openmpi-bin) runs mpirun --version ;;
    python3-venv) runs python3 -c 'import ensurepip, venv' ;;
    dataset-fashion-mnist) [[ -r $fashion_mnist/train-images-idx3-ubyte.gz ]] ;;
    dpkg-dev) runs dpkg-shlibdeps --version ;;
    meson) has_meson ;;
    numpy) runs python3 -c 'from numpy import from_dlpack' ;;
    *) runs "$1" --version ;;
  esac
}

apt_install() {
  local as_root=() by_hand="apt-get update && apt-get install $*"
  runs command -v apt-get ||
    die "there is no apt-get here; install what Debian calls: $*"
  say "installing with apt-get: $*"
  if ((EUID != 0)); then
    { runs command -v sudo && sudo true; } ||
      die "that needs root or sudo; have this run as root, then try again: $by_hand"
    as_root=(sudo)
  fi
  # One unreachable source fails the update, though the others may have all that is needed.
  "${as_root[@]}" apt-get update -qq >&2 || say "apt-get update failed; trying the lists at hand"
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y \
    --no-install-recommends -o DPkg::Lock::Timeout=120 "$@" >&2 ||
    die "that failed; when the network is there, run as root: $by_hand"
}

pip_install() {
  say "installing with pip into $venv: $*"
  runs "$venv/bin/python" -m pip --version || python3 -m venv --clear "$venv" ||
    die "cannot create $venv"
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@" >&2 ||
    die "that failed; when the network is there, try again, or put these on PATH: $*"
}

# Installs those of the named packages that are not usable. With none missing it needs no network.
require() {
  local package from_apt=() from_pip=()
  for package; do
    is_usable "$package" && continue
    case $package in
      meson) from_pip+=("meson>=$least_meson") ;;
      ruff | mypy | numpy) from_pip+=("$package") ;;
      *) from_apt+=("$package") ;;
    esac
  done
  ((${#from_apt[@]} + ${#from_pip[@]})) || return 0
  if ((${#from_pip[@]})) && ! is_usable python3-venv; then from_apt+=(python3-venv); fi
  if ((${#from_apt[@]})); then apt_install "${from_apt[@]}"; fi
  if ((${#from_pip[@]})); then pip_install "${from_pip[@]}"; fi
  hash -r
}

# Installs what a build needs, and the named packages with it.
require_build_tools() {
  if [[ -n ${CXX:-} ]] && ! is_usable g++; then
    die "CXX is '$CXX', which does not compile C++20; unset it, or name another compiler"
  fi
  require g++ ninja-build pkg-config python3 meson libeigen3-dev libfmt-dev nlohmann-json3-dev \
    zlib1g-dev libzip-dev libdeflate-dev libdlpack-dev libcli11-dev "$@"
  runs pkg-config --exists CLI11 || require cmake
}

require_test_tools() {
  require_build_tools doctest-dev libpng-dev libjpeg-dev libpcre2-dev libutf8proc-dev
}

# configure FOLDER [OPTION...]: options from earlier runs stay unless they are named again.
configure() { meson setup --reconfigure "$1" "$root" "${@:2}"; }

# build_installed FOLDER: builds what `meson install --no-rebuild` needs, and so no example.
build_installed() {
  ninja -C "$1" build.ninja >/dev/null
  python3 - "$1" <<'END' | xargs --delimiter='\n' ninja -C "$1" -j "$cores"
import json, os, sys
for target in json.load(open(sys.argv[1] + "/meson-info/intro-targets.json")):
    if target["installed"]: print(os.path.relpath(target["filename"][0], sys.argv[1]))
END
}

# Moves to a copy of a user's project outside the checkout, which is removed when the script ends.
enter_user_project() {
  project=$(mktemp -d)
  trap 'rm -rf "$project"' EXIT
  cp "$root"/tests/packaging/user/* "$project"
  cd "$project" || exit
}
