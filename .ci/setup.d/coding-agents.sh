# shellcheck shell=bash
# The coding agents example: Claude Code, Codex, pytest, and ip to bring up loopback in a network namespace.
npm --prefix examples/coding-agents ci --no-audit --no-fund --ignore-scripts
"$EVIGATE_TEST_PYTHON" -m pip install --quiet pytest==9.2.0
if ! command -v ip >/dev/null; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends iproute2 >/dev/null
fi
