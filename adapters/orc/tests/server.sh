# shellcheck shell=bash
# A PostgreSQL 15 server of our own, in the temporary folder $work. It listens only on a Unix socket
# there, and compiles every query. Source this file.

bin=/usr/lib/postgresql/15/bin
work=$(mktemp -d)
chmod a+rwx "$work"
export PGHOST=$work PGUSER=graft PGDATABASE=postgres

# PostgreSQL refuses to run as root.
as_server() {
  if [ "$(id -u)" = 0 ]; then
    setpriv --reuid=nobody --regid=nogroup --clear-groups "$@"
  else
    "$@"
  fi
}

# start_server [NAME=VALUE...]
start_server() {
  (cd "$work" && as_server env "$@" "$bin/pg_ctl" start --silent --wait -D data -l log \
    -o "-c listen_addresses= -k $work -c fsync=off -c jit_above_cost=0 -c max_prepared_transactions=2")
}

stop_server() {
  [ ! -e "$work/data/postmaster.pid" ] ||
    (cd "$work" && as_server "$bin/pg_ctl" stop --silent -D data -m fast)
}

sql() {
  "$bin/psql" --no-psqlrc --quiet --no-align --tuples-only -v ON_ERROR_STOP=1 "$@"
}

create_cluster() {
  (cd "$work" && as_server "$bin/initdb" -D data -U graft --auth=trust --no-sync --no-locale -E UTF8 >/dev/null)
}

trap 'stop_server; rm -rf "$work"' EXIT
