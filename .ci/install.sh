# shellcheck shell=bash
# Sourced by .ci/run: installs the programs that tests need, and starts the two database servers.

packages=(postgresql mariadb-server chromium)
if [ "$(dpkg-query -W -f '${db:Status-Status}\n' "${packages[@]}" 2>/dev/null | grep -cx installed)" != ${#packages[@]} ]; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${packages[@]}" >/dev/null
fi
micromamba create -q -y -p "$TOOLS/conda" -c conda-forge nodejs=22 actionlint >/dev/null
python3 -m venv "$TOOLS/venv"
PATH=$TOOLS/conda/bin:$(printf '%s\n' /usr/lib/postgresql/*/bin | tail -n 1):$PATH
export PATH EVIGATE_TEST_PYTHON=$TOOLS/venv/bin/python

find_free_port() { python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])'; }

# wait_for_server LOG COMMAND...: retries COMMAND for 60 seconds, and prints LOG if it never succeeds.
wait_for_server() {
  for _ in $(seq 120); do
    if "${@:2}" >/dev/null 2>&1; then return; fi
    sleep 0.5
  done
  cat "$1"
  return 1
}

as_postgres=(env -C / setpriv --reuid=postgres --regid=postgres --clear-groups)
port=$(find_free_port)
install -d -o postgres "$TOOLS/postgres"
"${as_postgres[@]}" initdb -A trust -E UTF8 --no-locale -D "$TOOLS/postgres" >/dev/null
"${as_postgres[@]}" postgres -D "$TOOLS/postgres" -h 127.0.0.1 -p "$port" -k "$TOOLS/postgres" -N 300 >"$TOOLS/postgres.log" 2>&1 &
servers+=($!)
wait_for_server "$TOOLS/postgres.log" pg_isready -h 127.0.0.1 -p "$port"
export EVIGATE_TEST_POSTGRES="postgres://postgres@127.0.0.1:$port/postgres?sslmode=disable"

port=$(find_free_port)
mariadb=(--no-defaults --user=mysql --datadir="$TOOLS/mariadb")
mariadb-install-db "${mariadb[@]}" --auth-root-authentication-method=normal >/dev/null
mariadbd "${mariadb[@]}" --bind-address=127.0.0.1 --port="$port" --socket="$TOOLS/mariadb/socket" >"$TOOLS/mariadb.log" 2>&1 &
servers+=($!)
wait_for_server "$TOOLS/mariadb.log" mariadb-admin --no-defaults -h 127.0.0.1 -P "$port" -u root ping
export EVIGATE_TEST_MYSQL="mysql://root@127.0.0.1:$port/mysql"
