#!/bin/sh
# The entry point under Lambda Web Adapter, which starts it without the runtime's own import path.
export PYTHONPATH="${LAMBDA_TASK_ROOT}:/opt/python${PYTHONPATH:+:$PYTHONPATH}"
exec python3 -m start
