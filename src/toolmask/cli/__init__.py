"""The command line."""

import os

# Before numpy loads. Our matrices are so small that more threads would only spin on other cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
