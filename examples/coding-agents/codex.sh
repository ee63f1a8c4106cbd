#!/bin/sh
# Run Codex on the prompt $1, with a home directory inside the trial's workspace.
set -eu
export HOME="$PWD/.agent-home"
export CODEX_HOME="$HOME/.codex"
mkdir -p "$CODEX_HOME"

cat >"$CODEX_HOME/config.toml" <<TOML
model = "scripted"
model_provider = "scripted"
approval_policy = "never"
# A login shell would reset PATH, which selects the Python that has pytest.
allow_login_shell = false
web_search = "disabled"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel.metrics_exporter = "none"

[model_providers.scripted]
name = "scripted"
base_url = "$OPENAI_BASE_URL"
env_key = "OPENAI_API_KEY"

# These features contact other services or start a background process.
[features]
api_key_model_discovery = false
apps = false
daemon_auto_start = false
daemon_updates = false
plugins = false
remote_plugin = false
statsig_gates = false
TOML

# Codex's own Linux sandbox is bubblewrap, which needs mounts, and Landlock denies them.
exec "$EVIGATE_SUITE_DIR/node_modules/.bin/codex" exec \
  --strict-config --ephemeral --skip-git-repo-check --sandbox danger-full-access -- "$1" </dev/null
