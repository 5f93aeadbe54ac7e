"""Exit with 0 if the installed llama.cpp loads and suits this machine, or else say why not."""

import re
import sys
from pathlib import Path

import llama_cpp

# llama.cpp's names for what it was compiled to use, with Linux's for the same.
INSTRUCTIONS = {
    **{name: name.lower() for name in ("AVX", "AVX2", "AVX_VNNI", "BMI2", "F16C", "FMA")},
    "AVX512": "avx512f",
    "DOTPROD": "asimddp",
    "MATMUL_INT8": "i8mm",
    "SVE": "sve",
}

llama_cpp.llama_backend_init()
used = re.findall(r"(\w+) = 1\b", llama_cpp.llama_print_system_info().decode())
if (processor := Path("/proc/cpuinfo")).exists():
    present = processor.read_text().split()
    if absent := [n for n in used if n in INSTRUCTIONS and INSTRUCTIONS[n] not in present]:
        sys.exit(f"it uses {', '.join(absent)}, which this processor lacks.")
if sys.argv[1] != "cpu" and not llama_cpp.llama_supports_gpu_offload():
    sys.exit("it finds no GPU.")
if not any(Path(llama_cpp.__file__).parent.glob("lib/*mtmd*")):
    sys.exit("it has no libmtmd, which reads images.")
