#!/bin/sh
# Run Claude Code on the prompt $1, with a home directory inside the trial's workspace.
set -eu
export HOME="$PWD/.agent-home"
export CLAUDE_CONFIG_DIR="$HOME/.claude" CLAUDE_CODE_TMPDIR="$HOME/tmp"
mkdir -p "$CLAUDE_CONFIG_DIR" "$CLAUDE_CODE_TMPDIR"

# Disable telemetry, error reports, update checks and the plugin marketplace download.
export CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1 CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL=1

# cli-wrapper.cjs needs no install script. --allowedTools works for root, which cannot use
# --dangerously-skip-permissions.
exec node "$EVIGATE_SUITE_DIR/node_modules/@anthropic-ai/claude-code/cli-wrapper.cjs" \
  --print --bare --no-session-persistence --permission-mode dontAsk --allowedTools Bash -- "$1" </dev/null
