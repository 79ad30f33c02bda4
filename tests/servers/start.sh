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

start_postgres() {
  local data="$folder/postgres" as_owner=() port
  take_port port
  mkdir "$data"
  cp "$folder/server.pem" "$folder/postgres.pem"
  echo secret >"$folder/password"
  # PostgreSQL does not run as root.
  if [ "$(id -u)" -eq 0 ]; then
    chown nobody "$data" "$folder/postgres.pem"
    as_owner=(setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups)
  fi
  (cd / && "${as_owner[@]}" initdb --pgdata "$data" --username postgres --pwfile "$folder/password" \
    --auth scram-sha-256 --encoding UTF8 --no-locale --no-sync >/dev/null)
  (cd / && exec "${as_owner[@]}" postgres -D "$data" -p "$port" -c listen_addresses=127.0.0.1 \
    -c unix_socket_directories= -c wal_level=logical -c max_connections=200 -c ssl=on \
    -c ssl_cert_file="$folder/postgres.pem" -c ssl_key_file="$folder/postgres.pem") >"$folder/postgres.log" 2>&1 &
  server_ids+=($!)
  wait_for "$folder/postgres.log" pg_isready --quiet --host 127.0.0.1 --port "$port"
  : "${SLUICEGATE_TEST_POSTGRES:=postgres://postgres:secret@127.0.0.1:$port/postgres}"
  : "${SLUICEGATE_TEST_POSTGRES_TLS:=postgres://postgres:secret@localhost:$port/postgres?sslrootcert=$folder/server.crt}"
}

# The tests show that a session does not depend on the server's mode, zone and character set, so these are odd.
mysql_options=(--no-defaults --user="$(id -un)" --bind-address=127.0.0.1 --sql-mode= --default-time-zone=+05:30
  --character-set-server=latin1 --max-connections=500)

# start_mysql_kind VARIABLE PROGRAM OPTION...
start_mysql_kind() {
  local variable=$1 program=$2 data="$folder/$1" port
  shift 2
  take_port port
  printf '%s;\n' "CREATE USER app IDENTIFIED BY 'secret'" "GRANT ALL ON *.* TO app WITH GRANT OPTION" >"$data.sql"
  "$program" "${mysql_options[@]}" "$@" --datadir="$data" --port="$port" --socket="$data.socket" --init-file="$data.sql" \
    --ssl-cert="$folder/server.crt" --ssl-key="$folder/server.key" >>"$data.log" 2>&1 &
  server_ids+=($!)
  wait_for "$data.log" grep -qs "ready for connections" "$data.log"
  printf -v "$variable" %s "mysql://app:secret@127.0.0.1:$port"
}

start_mysql() {
  "${conda_bin:?}/mysqld" --no-defaults --user="$(id -un)" --initialize-insecure --log-error-verbosity=1 \
    --datadir="$folder/SLUICEGATE_TEST_MYSQL" 2>&1 | sed "/\[System\]/d"
  start_mysql_kind SLUICEGATE_TEST_MYSQL "$conda_bin/mysqld" --mysqlx=OFF
}

start_mariadb() {
  mariadb-install-db --no-defaults --skip-test-db --force --datadir="$folder/SLUICEGATE_TEST_MARIADB" >"$folder/install.log" 2>&1 ||
    { cat "$folder/install.log" >&2 && false; }
  start_mysql_kind SLUICEGATE_TEST_MARIADB mariadbd
}

# The tests make it a replica set, since conda-forge has no shell for it.
start_mongodb() {
  local port
  take_port port
  mkdir "$folder/mongodb"
  "$conda_bin/mongod" --dbpath "$folder/mongodb" --bind_ip 127.0.0.1 --port "$port" --nounixsocket --replSet tests --quiet \
    --wiredTigerCacheSizeGB 1 --setParameter minSnapshotHistoryWindowInSeconds=5 --tlsMode allowTLS \
    --tlsCertificateKeyFile "$folder/server.pem" --tlsCAFile "$folder/server.crt" --tlsAllowConnectionsWithoutCertificates \
    >"$folder/mongodb.log" 2>&1 &
  server_ids+=($!)
  wait_for "$folder/mongodb.log" is_listening "$port"
  SLUICEGATE_TEST_MONGODB="mongodb://127.0.0.1:$port/?directConnection=true"
}

start_kafka() {
  local java=(java -Xmx1g -XX:+UseSerialGC -Dorg.slf4j.simpleLogger.defaultLogLevel=warn
    -cp "$SLUICEGATE_TEST_JARS/*") plain secure controller
  take_port plain
  take_port secure
  take_port controller
  cat >"$folder/kafka.properties" <<END
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:$controller
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://127.0.0.1:$plain,SASL_SSL://127.0.0.1:$secure,CONTROLLER://127.0.0.1:$controller
advertised.listeners=PLAINTEXT://127.0.0.1:$plain,SASL_SSL://localhost:$secure
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT
log.dirs=$folder/kafka
auto.create.topics.enable=false
group.initial.rebalance.delay.ms=0
log.cleaner.backoff.ms=1000
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
sasl.enabled.mechanisms=SCRAM-SHA-256
listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS;User:app
ssl.keystore.type=PEM
ssl.keystore.location=$folder/server.pem
END
  "${java[@]}" kafka.tools.StorageTool format --cluster-id c2x1aWNlZ2F0ZS10ZXN0cw --config "$folder/kafka.properties" \
    --add-scram 'SCRAM-SHA-256=[name=app,password=secret]' --add-scram 'SCRAM-SHA-256=[name=limited,password=secret]' \
    >/dev/null
  "${java[@]}" kafka.Kafka "$folder/kafka.properties" >>"$folder/kafka.log" 2>&1 &
  server_ids+=($!)
  wait_for "$folder/kafka.log" is_listening "$plain"
  : "${SLUICEGATE_TEST_KAFKA:=127.0.0.1:$plain}"
  : "${SLUICEGATE_TEST_KAFKA_SECURE:=bootstrap.servers=localhost:$secure security.protocol=SASL_SSL \
sasl.mechanism=SCRAM-SHA-256 sasl.username=app sasl.password=secret ssl.ca.location=$folder/server.crt}"
}

start_servers() {
  folder=$(mktemp -d)
  chmod 755 "$folder"
  make_certificate
  if [ -z "${SLUICEGATE_TEST_POSTGRES:-}" ] || [ -z "${SLUICEGATE_TEST_POSTGRES_TLS:-}" ]; then
    start_postgres
  fi
  if [ -z "${SLUICEGATE_TEST_KAFKA:-}" ] || [ -z "${SLUICEGATE_TEST_KAFKA_SECURE:-}" ]; then
    start_kafka
  fi
  [ -n "${SLUICEGATE_TEST_MYSQL:-}" ] || start_mysql
  [ -n "${SLUICEGATE_TEST_MARIADB:-}" ] || start_mariadb
  [ -n "${SLUICEGATE_TEST_MONGODB:-}" ] || start_mongodb
  : "${SLUICEGATE_TEST_CERTIFICATES:=$folder}"
  export SLUICEGATE_TEST_MYSQL SLUICEGATE_TEST_MARIADB SLUICEGATE_TEST_MONGODB SLUICEGATE_TEST_CERTIFICATES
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
