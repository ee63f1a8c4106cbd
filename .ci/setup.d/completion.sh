# shellcheck shell=bash
# The completion test runs bash, and the generated script requires bash-completion.
if [ ! -f /usr/share/bash-completion/bash_completion ]; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends bash-completion >/dev/null
fi
