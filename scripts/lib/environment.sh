# shellcheck shell=bash
# Makes the project's Python environment. The other scripts source this, and it keeps off stdout.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
venv=${GLMTOOL_VENV:-$root/.venv}
llama_version=$(sed -n 's/.*"llama-cpp-python==\(.*\)".*/\1/p' "$root/pyproject.toml")
wheels=${GLMTOOL_WHEELS:-https://abetlen.github.io/llama-cpp-python/whl}
build_flags="\"-DCMAKE_PROJECT_llama.cpp_INCLUDE=$root/scripts/lib/short-build.cmake\" -DGGML_RPC=ON -DGGML_RPC_RDMA=OFF"

say() { printf '%s\n' "$*" >&2; }
fail() { say "error: $*"; exit 2; }
have() { command -v "$1" >/dev/null 2>&1; }
pip() { "$venv/bin/python" -m pip --disable-pip-version-check "$@" >&2 </dev/null; }

has_gpu() { nvidia-smi -L 2>/dev/null | grep '^GPU ' >/dev/null; }
has_compiler() { have "${CXX:-c++}"; }
has_llama() { compgen -G "$venv/lib/*/site-packages/llama_cpp_python-$llama_version.dist-info" >/dev/null; }
has_mtmd() { compgen -G "$venv/lib/*/site-packages/llama_cpp/lib/*mtmd*" >/dev/null; }
has_rpc() { compgen -G "$venv/lib/*/site-packages/llama_cpp/lib/*ggml-rpc*" >/dev/null; }
has_cuda_build() { has_llama && compgen -G "$venv/lib/*/site-packages/llama_cpp/lib/*ggml-cuda*" >/dev/null; }

make_venv() {
    [ -x "$venv/bin/pip" ] && return
    local python
    for python in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11}; do
        if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            say "Making the environment in $venv."
            "$python" -m venv "$venv" >&2 || fail "$python cannot make a virtual environment. On Debian, install python3-venv."
            return
        fi
    done
    fail "Python 3.11 or newer was not found. Install it, or set PYTHON to its path."
}

# cuda_wheels: the newest kind of wheel that the driver can run, for each cuBLAS that is installed.
cuda_wheels() {
    local driver kind taken=''
    driver=$(nvidia-smi | sed -n 's/.*CUDA[A-Z ]* Version: *\([0-9]*\)\.\([0-9]\).*/\1\2/p')
    for kind in 132 130 125 124 123 122 121 118; do
        [ "$kind" -le "${driver:-0}" ] && [ "${kind%?}" != "$taken" ] || continue
        taken=${kind%?}
        if "$venv/bin/python" -c "import ctypes; ctypes.CDLL('libcublas.so.$taken')" 2>/dev/null; then
            echo "cu$kind"
        fi
    done
}

# try_wheels KIND...: installs the first of the binding's makers' wheels that works on this machine.
try_wheels() {
    local kind fault binding=llama-cpp-python==$llama_version
    [ "$wheels" != none ] && [ -z "${CMAKE_ARGS:-}" ] || return 1
    for kind in "$@"; do
        say "Looking for a prebuilt llama.cpp for $kind."
        pip install --quiet --no-index --find-links "$wheels/$kind/llama-cpp-python/" --no-deps \
            --only-binary :all: --retries 1 --timeout 10 "$binding" 2>/dev/null || continue
        pip install --quiet "$binding" || fail "The binding's dependencies could not be installed."
        if fault=$("$venv/bin/python" -P "$root/scripts/lib/prove_llama.py" "$kind" 2>&1); then
            say "Using the prebuilt llama.cpp for $kind."
            return
        fi
        say "The prebuilt llama.cpp for $kind does not work here: $(tail -n1 <<<"${fault:-it crashes.}")"
        pip uninstall --quiet --yes llama-cpp-python
    done
    return 1
}

get_llama() {
    # shellcheck disable=SC2046
    has_gpu && try_wheels $(cuda_wheels) && return
    if has_gpu; then
        if "$root/scripts/build-cuda" --check; then
            "$root/scripts/build-cuda"
            return
        fi
        say "warning: Building for the CPU, although there is an NVIDIA GPU. Install what is named above, then run scripts/build-cuda."
    fi
    try_wheels "$([ "$(uname)" = Darwin ] && echo metal || echo cpu)" && return
    has_compiler || fail "llama.cpp needs a C++ compiler. On Debian, install build-essential."
    say "Building llama.cpp for the CPU, once. That takes about seven minutes on two cores."
    install_llama
    has_mtmd && has_rpc && return
    # pip keeps a wheel whatever flags built it, and this one lacks images or RPC.
    pip cache remove --quiet llama_cpp_python || true
    install_llama --force-reinstall --no-deps
}

install_llama() {
    CMAKE_ARGS="$build_flags ${CMAKE_ARGS:-}" pip install --quiet "$@" "llama-cpp-python==$llama_version" ||
        fail "llama.cpp could not be built. pip's reason is above."
}

# install_project [EXTRA]: does nothing once it has been done for this pyproject.toml and C source.
install_project() {
    local extra=${1:-} stamp wanted log
    stamp=$venv/.installed-${extra:-base}
    wanted="$root $(cat "$root"/{pyproject.toml,setup.py,quant/c/*} | cksum)"
    [ -f "$stamp" ] && [ "$(<"$stamp")" = "$wanted" ] && return
    make_venv
    # The tests compare with programs that are built from the same source. They also need libmtmd
    # and the RPC backend, without which a build does all but images and --rpc.
    if [ "$extra" = test ]; then
        { has_llama && has_mtmd && has_rpc; } || wheels=none get_llama
    else
        has_llama || get_llama
    fi
    say "Installing glmtool${extra:+ and its $extra dependencies}."
    if ! log=$(pip install --quiet --editable "$root${extra:+[$extra]}" 2>&1); then
        say "$log"
        fail "glmtool could not be installed. pip's reason is above."
    fi
    printf '%s' "$wanted" | tee "$venv/.installed-base" >"$stamp"
}

# fetch_llama_source FOLDER: unpacks llama-cpp-python's source, with llama.cpp in it, as FOLDER.
fetch_llama_source() {
    local scratch=$1.partial
    [ -d "$1" ] && return
    rm -rf "$scratch" && mkdir -p "$scratch/source"
    pip download --quiet --no-deps --no-binary llama-cpp-python --dest "$scratch" "llama-cpp-python==$llama_version" ||
        fail "llama-cpp-python's source could not be downloaded. pip's reason is above."
    tar -xzf "$scratch"/*.tar.gz -C "$scratch/source" --strip-components 1
    mv "$scratch/source" "$1" && rm -rf "$scratch"
}
