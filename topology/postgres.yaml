# yaml-language-server: $schema=schema.json
# Mirrors every table of one Debezium connector into PostgreSQL, with the default policy.
name: shop
source:
  brokers: localhost:9092
  topics: ['^cdc\.public\.']
target:
  url: postgres://app:${DB_PASSWORD}@localhost/app
  ledger_schema: sluicegate
tables:
  audit_log: { skip: true }
