"""What pyproject.toml cannot state: the packages under a renamed root, and the C extension."""

from pathlib import Path

from setuptools import Extension, find_packages, setup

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
packages = [f"glmtool.{name}" for name in find_packages(exclude=["tests", "tests.*"])]
setup(packages=packages, ext_modules=[kernels])
