# yaml-language-server: $schema=schema.json
# Replaces a Kafka Connect sink on a managed cluster. Stop that sink first.
name: warehouse
source:
  brokers: kafka.example.com:9093
  topics: ['^erp\.public\.']
  # Go on from the old sink's offsets. What it applied and did not commit is not taken for a conflict.
  start: group:connect-warehouse-sink
  # The connector sends JSON without schemas, and the tables were made from the source's DDL.
  same_types_as_target: true
  kafka:
    security.protocol: SASL_SSL
    sasl.mechanism: SCRAM-SHA-512
    sasl.username: warehouse
    sasl.password: ${KAFKA_PASSWORD}
target:
  url: postgres://warehouse:${DB_PASSWORD}@db.example.com/warehouse
  table_name: 'erp.{table}'
