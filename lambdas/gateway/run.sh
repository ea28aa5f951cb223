#!/bin/sh
# The entry point under Lambda Web Adapter, which starts it without the runtime's own import path.
export PYTHONPATH="${LAMBDA_TASK_ROOT}:/opt/python${PYTHONPATH:+:$PYTHONPATH}"
export OPENBLAS_NUM_THREADS=1
exec python3 -m start
