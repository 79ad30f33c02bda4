# shellcheck shell=bash
# Starts the servers that the environment does not name, on free loopback ports, and stops them.

folder=
server_ids=()

is_listening() {
  (exec 3<>"/dev/tcp/127.0.0.1/$1") 2>/dev/null
}

# Ports come from below the range that the system hands out to clients.
next_port=$((20000 + RANDOM % 10000))
take_port() {
  while is_listening $((++next_port)); do :; done
  printf -v "$1" %d "$next_port"
}

# wait_for LOG COMMAND...
wait_for() {
  local log=$1 deadline=$((SECONDS + 120))
  shift
  until "$@"; do
    if [ $SECONDS -gt $deadline ]; then
      tail -n 40 "$log" >&2
      echo "A server did not start: $*" >&2
      exit 1
    fi
    sleep 0.2
  done
}

make_certificate() {
  openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=localhost -addext subjectAltName=DNS:localhost \
    -keyout "$folder/server.key" -out "$folder/server.crt" 2>/dev/null
  (umask 077 && cat "$folder/server.key" "$folder/server.crt" >"$folder/server.pem")
}

# serve KIND PORT...
serve() {
  tests/servers/serve "$1" "$folder/$1" "${@:2}" >"$folder/$1.log" 2>&1 &
  server_ids+=($!)
  wait_for "$folder/$1.log" is_listening "$2"
}

start_postgres() {
  local port
  take_port port
  serve postgres "$port"
  wait_for "$folder/postgres.log" pg_isready --quiet --host 127.0.0.1 --port "$port"
  : "${SLUICEGATE_TEST_POSTGRES:=postgres://postgres:secret@127.0.0.1:$port/postgres}"
  : "${SLUICEGATE_TEST_POSTGRES_TLS:=postgres://postgres:secret@localhost:$port/postgres?sslrootcert=$folder/server.crt}"
}

# start_mysql KIND VARIABLE
start_mysql() {
  local port
  take_port port
  serve "$1" "$port"
  printf -v "$2" %s "mysql://app:secret@127.0.0.1:$port"
}

start_mongodb() {
  local port
  take_port port
  serve mongodb "$port"
  SLUICEGATE_TEST_MONGODB="mongodb://127.0.0.1:$port/?directConnection=true"
}

start_kafka() {
  local plain secure controller unused
  take_port plain
  take_port secure
  take_port controller
  take_port unused
  serve kafka "$plain" "$secure" "$controller" "$unused" "$unused"
  : "${SLUICEGATE_TEST_KAFKA:=127.0.0.1:$plain}"
  : "${SLUICEGATE_TEST_KAFKA_SECURE:=bootstrap.servers=localhost:$secure security.protocol=SASL_SSL \
sasl.mechanism=SCRAM-SHA-256 sasl.username=app sasl.password=secret ssl.ca.location=$folder/server.crt}"
}

start_servers() {
  folder=$(mktemp -d)
  chmod 755 "$folder"
  make_certificate
  local given=${SLUICEGATE_TEST_CERTIFICATES:-}
  export SLUICEGATE_TEST_CERTIFICATES=$folder
  if [ -z "${SLUICEGATE_TEST_POSTGRES:-}" ] || [ -z "${SLUICEGATE_TEST_POSTGRES_TLS:-}" ]; then
    start_postgres
  fi
  if [ -z "${SLUICEGATE_TEST_KAFKA:-}" ] || [ -z "${SLUICEGATE_TEST_KAFKA_SECURE:-}" ]; then
    start_kafka
  fi
  [ -n "${SLUICEGATE_TEST_MYSQL:-}" ] || start_mysql mysql SLUICEGATE_TEST_MYSQL
  [ -n "${SLUICEGATE_TEST_MARIADB:-}" ] || start_mysql mariadb SLUICEGATE_TEST_MARIADB
  [ -n "${SLUICEGATE_TEST_MONGODB:-}" ] || start_mongodb
  SLUICEGATE_TEST_CERTIFICATES=${given:-$folder}
  export SLUICEGATE_TEST_MYSQL SLUICEGATE_TEST_MARIADB SLUICEGATE_TEST_MONGODB
  export SLUICEGATE_TEST_POSTGRES SLUICEGATE_TEST_POSTGRES_TLS SLUICEGATE_TEST_KAFKA SLUICEGATE_TEST_KAFKA_SECURE
}

# Their data is thrown away, so none needs to shut down with care.
stop_servers() {
  local id
  for id in "${server_ids[@]}"; do
    if [ "$(ps -o comm= -p "$id")" = postgres ]; then kill -INT "$id"; else kill -KILL "$id"; fi
    wait "$id" || true
  done 2>/dev/null
  rm -rf "$folder"
}
