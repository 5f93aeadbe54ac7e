"""The one thing that pyproject.toml cannot yet state: our optional C extension."""

from pathlib import Path

from setuptools import Extension, setup

folder = Path("quant/c")
kernels = Extension(
    "glmtool.quant._kernels",
    sources=sorted(map(str, folder.glob("*.c"))),
    depends=sorted(map(str, folder.glob("*.h"))),
    # A fused multiply and add rounds once where ggml rounds twice, and would change the bytes.
    extra_compile_args=["-O3", "-g0", "-ffp-contract=off", "-fno-math-errno", "-Werror=switch"],
    define_macros=[("Py_LIMITED_API", "0x030B0000")],
    py_limited_api=True,
    optional=True,
)
setup(ext_modules=[kernels])
