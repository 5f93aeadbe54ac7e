# shellcheck shell=bash
# Makes the project's Python environment. The other scripts source this, and it keeps off stdout.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
venv=${GLMTOOL_VENV:-$root/.venv}
llama_version=$(sed -n 's/.*"llama-cpp-python==\(.*\)".*/\1/p' "$root/pyproject.toml")
build_flags="\"-DCMAKE_PROJECT_llama.cpp_INCLUDE=$root/native/install/short_build.txt\" -DGGML_RPC=ON -DGGML_RPC_RDMA=OFF"

say() { printf '%s\n' "$*" >&2; }
fail() { say "error: $*"; exit 2; }
have() { command -v "$1" >/dev/null 2>&1; }
pip() { "$venv/bin/python" -m pip --disable-pip-version-check "$@" >&2 </dev/null; }

has_gpu() { nvidia-smi -L 2>/dev/null | grep '^GPU ' >/dev/null; }
has_compiler() { have "${CXX:-c++}"; }
has_llama() { compgen -G "$venv/lib/*/site-packages/llama_cpp_python-$llama_version.dist-info/RECORD" >/dev/null; }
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

# get_llama [--compile]: installs the first build that works, by the same choice as doctor --fix.
get_llama() {
    local path status=0
    path=$(mktemp -d) && ln -s "$root" "$path/glmtool"  # glmtool itself is not installed yet
    PYTHONPATH=$path "$venv/bin/python" -P "$root/scripts/lib/install_llama.py" "$@" >&2 </dev/null || status=$?
    rm -r "$path"
    [ $status = 0 ] || exit $status
}

# The tests compare with programs that are built from the same source. They also need libmtmd and
# the RPC backend, without which a build does all but images and --rpc.
suits_tests() { has_llama && has_mtmd && has_rpc; }

# install_project [EXTRA]: does nothing once it has been done for this pyproject.toml and C source.
install_project() {
    local extra=${1:-} stamp wanted log
    stamp=$venv/.installed-${extra:-base}
    wanted="$root $(cat "$root"/{pyproject.toml,setup.py,quant/c/*,native/c/*} | cksum)"
    if [ "$extra" = test ] && ! suits_tests; then
        make_venv
        get_llama --compile
        suits_tests || fail "The tests need libmtmd and the RPC backend, which CMAKE_ARGS turns off."
    fi
    [ -f "$stamp" ] && [ "$(<"$stamp")" = "$wanted" ] && return
    make_venv
    has_llama || get_llama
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
