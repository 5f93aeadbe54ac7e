"""What pyproject.toml cannot state: the packages under a renamed root, and the C extensions."""

from pathlib import Path

from setuptools import Extension, find_packages, setup


def extension(package: str, name: str, *flags: str) -> Extension:
    """Declare the C in a package's c/ folder. Without a compiler, glmtool is only slower."""
    folder = Path(package, "c")
    return Extension(
        f"glmtool.{package}.{name}",
        sources=sorted(map(str, folder.glob("*.c"))),
        depends=sorted(map(str, folder.glob("*.h"))),
        extra_compile_args=["-O3", "-g0", "-fno-math-errno", *flags],
        libraries=["m"],
        define_macros=[("Py_LIMITED_API", "0x030B0000")],
        py_limited_api=True,
        optional=True,
    )


# A fused multiply and add rounds once where ggml rounds twice, and would change the bytes.
kernels = extension("quant", "_kernels", "-ffp-contract=off", "-Werror=switch")
experts = extension("native", "_experts", "-pthread")
packages = [f"glmtool.{name}" for name in find_packages(exclude=["tests", "tests.*"])]
setup(packages=packages, ext_modules=[kernels, experts])
