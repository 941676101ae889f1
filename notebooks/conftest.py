"""Under nbval, each table that a notebook computes must equal the committed one."""

import os

os.environ["FISHLIB_NOTEBOOK_MODE"] = "check"  # inherited by the kernels
