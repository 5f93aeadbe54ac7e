"""Install llama.cpp at a first run. With --compile, take no prebuilt wheel."""

import logging
import sys

from glmtool.native.install.installer import install_at_first_run
from glmtool.report import GlmtoolError, Reporter

logging.basicConfig(level=logging.INFO, format="%(message)s")
try:
    install_at_first_run(Reporter(), compiles="--compile" in sys.argv)
except GlmtoolError as error:
    logging.error("error: %s", error)
    sys.exit(2)
except KeyboardInterrupt:
    sys.exit(130)
