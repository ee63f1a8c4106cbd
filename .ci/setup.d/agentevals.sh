# shellcheck shell=bash
# The reference implementation that the trajectory tests compare with.
"$EVIGATE_TEST_PYTHON" -m pip install --quiet agentevals==0.0.9
