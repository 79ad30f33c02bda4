# A shop's PostgreSQL, through Debezium and Kafka, into another PostgreSQL. docs/getting-started.md is the tour.
#   echo "CONSOLE_TOKEN=$(openssl rand -hex 16)" | tee .env
#   docker compose up --build --detach
name: sluicegate

x-postgres: &postgres
  image: postgres:17
  environment: { POSTGRES_USER: shop, POSTGRES_PASSWORD: shop }
  healthcheck: { test: pg_isready --host 127.0.0.1, interval: 2s, retries: 60 }

x-member: &member
  build: .
  command: run /topology/compose.yaml --on-stop wait
  restart: unless-stopped
  volumes: [./topology:/topology:ro]
  environment:
    DB_PASSWORD: shop
    CONSOLE_TOKEN: ${CONSOLE_TOKEN:?the console needs a token of at least 16 characters}
  depends_on:
    kafka: { condition: service_healthy }
    target: { condition: service_healthy }

services:
  kafka:
    image: apache/kafka:4.1.1
    ports: [127.0.0.1:29092:29092]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:29092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://localhost:29092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck: { test: /opt/kafka/bin/kafka-topics.sh --bootstrap-server localhost:19092 --list, interval: 5s, retries: 60 }

  registry:
    image: confluentinc/cp-schema-registry:8.0.0
    ports: [127.0.0.1:8081:8081]
    environment:
      SCHEMA_REGISTRY_HOST_NAME: registry
      SCHEMA_REGISTRY_KAFKASTORE_BOOTSTRAP_SERVERS: kafka:19092
    depends_on:
      kafka: { condition: service_healthy }

  source:
    <<: *postgres
    command: -c wal_level=logical
    volumes: [./deploy/shop/source.sql:/docker-entrypoint-initdb.d/shop.sql:ro]

  target:
    <<: *postgres
    volumes: [./deploy/shop/target.sql:/docker-entrypoint-initdb.d/shop.sql:ro]

  traffic:
    image: postgres:17
    command: pgbench --no-vacuum --rate=20 --time=86400 --file=/traffic.sql postgres://shop:shop@source/shop
    volumes: [./deploy/shop/traffic.sql:/traffic.sql:ro]
    depends_on:
      source: { condition: service_healthy }

  connect:
    build:
      dockerfile_inline: |
        FROM confluentinc/cp-kafka-connect:8.0.0
        ADD --chmod=644 https://repo1.maven.org/maven2/io/debezium/debezium-connector-postgres/3.8.0.Final/debezium-connector-postgres-3.8.0.Final-plugin.tar.gz /tmp/plugin.tar.gz
        RUN python3 -m tarfile --extract /tmp/plugin.tar.gz /usr/share/confluent-hub-components
    environment:
      CONNECT_BOOTSTRAP_SERVERS: kafka:19092
      CONNECT_REST_ADVERTISED_HOST_NAME: connect
      CONNECT_GROUP_ID: connect
      CONNECT_PLUGIN_PATH: /usr/share/java,/usr/share/confluent-hub-components
      CONNECT_CONFIG_STORAGE_TOPIC: _connect.configs
      CONNECT_OFFSET_STORAGE_TOPIC: _connect.offsets
      CONNECT_STATUS_STORAGE_TOPIC: _connect.status
      CONNECT_CONFIG_STORAGE_REPLICATION_FACTOR: 1
      CONNECT_OFFSET_STORAGE_REPLICATION_FACTOR: 1
      CONNECT_STATUS_STORAGE_REPLICATION_FACTOR: 1
      CONNECT_KEY_CONVERTER: io.confluent.connect.avro.AvroConverter
      CONNECT_VALUE_CONVERTER: io.confluent.connect.avro.AvroConverter
      CONNECT_KEY_CONVERTER_SCHEMA_REGISTRY_URL: http://registry:8081
      CONNECT_VALUE_CONVERTER_SCHEMA_REGISTRY_URL: http://registry:8081
    depends_on:
      registry: { condition: service_started }
      source: { condition: service_healthy }

  connector:
    image: curlimages/curl:8.16.0
    command: >-
      --fail --retry 100 --retry-delay 3 --retry-all-errors --request PUT --json @/connector.json
      http://connect:8083/connectors/shop/config
    volumes: [./deploy/shop/connector.json:/connector.json:ro]
    depends_on: [connect]

  member-1:
    <<: *member
    ports: [127.0.0.1:9464:9464]

  member-2:
    <<: *member
    ports: [127.0.0.1:9465:9464]

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: [127.0.0.1:9090:9090]
    volumes: [./deploy/prometheus:/etc/prometheus:ro]

  grafana:
    image: grafana/grafana:12.1.0
    ports: [127.0.0.1:3000:3000]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: 'true'
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/sluicegate.json
    volumes: [./deploy/grafana:/etc/grafana/provisioning:ro]
