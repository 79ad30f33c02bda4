# shellcheck shell=bash
# Installs what the build and the servers need, unless it is there.

apt_install() {
  local as_root=()
  if ! command -v apt-get >/dev/null; then
    echo "Install these, or what your system calls them, and run this again: $*" >&2
    exit 1
  fi
  [ "$(id -u)" -eq 0 ] || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
}

# Debian keeps the server's programs off the PATH.
find_postgres() {
  local folder
  for folder in /usr/lib/postgresql/*/bin; do
    [ ! -x "$folder/initdb" ] || PATH="$folder:$PATH"
  done
  command -v initdb >/dev/null && command -v pgbench >/dev/null
}

install_packages() {
  local missing=()
  command -v c++ >/dev/null && command -v make >/dev/null || missing+=(build-essential)
  pkg-config --exists openssl 2>/dev/null || missing+=(pkg-config libssl-dev)
  command -v openssl >/dev/null || missing+=(openssl)
  command -v java >/dev/null || missing+=(default-jre-headless)
  command -v mvn >/dev/null || missing+=(maven)
  find_postgres || missing+=(postgresql)
  PATH="$PATH:/usr/sbin"
  command -v pgbouncer >/dev/null || missing+=(pgbouncer)
  command -v mariadbd >/dev/null && command -v my_print_defaults >/dev/null ||
    missing+=(mariadb-server-core mariadb-client-core)
  command -v chromedriver >/dev/null || missing+=(chromium chromium-driver)
  command -v promtool >/dev/null || missing+=(prometheus)
  if [ ${#missing[@]} -gt 0 ]; then
    apt_install "${missing[@]}"
    find_postgres
  fi
}

# Debian has neither MySQL nor MongoDB, and its Compose is an old one.
install_from_conda() {
  local conda_bin="$PWD/target/servers/bin"
  if [ ! -x "$conda_bin/mysqld" ] || [ ! -x "$conda_bin/mongod" ] || [ ! -x "$conda_bin/docker-compose" ]; then
    local tool
    if ! tool=$(command -v micromamba || command -v mamba || command -v conda); then
      echo "Install micromamba, which fetches MySQL and MongoDB from conda-forge, and run this again" >&2
      exit 1
    fi
    "$tool" create --yes --quiet --prefix "$PWD/target/servers" --channel conda-forge 'mysql-server>=8.4' 'mongodb>=7' \
      docker-compose
  fi
  export SLUICEGATE_TEST_COMPOSE="$conda_bin/docker-compose"
}

# fetch_jars POM FOLDER
fetch_jars() {
  if ! cmp -s "$1" "$2/pom.xml"; then
    echo "Fetching what $1 names from Maven Central"
    rm -rf "$2"
    mvn --quiet --batch-mode --file "$1" dependency:copy-dependencies -DoutputDirectory="$2"
    cp "$1" "$2"
  fi
}
