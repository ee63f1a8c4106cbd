# shellcheck shell=bash
# The dependencies of the example agent that exports traces to evigate serve, including the gRPC exporter.
"$EVIGATE_TEST_PYTHON" -m pip install --quiet -r examples/production/requirements.txt
