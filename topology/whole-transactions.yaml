# yaml-language-server: $schema=schema.json
# A copy of the books in which every reader finds them balanced, with a history of one table.
name: books
source:
  brokers: localhost:9092
  topics: ['^cdc\.public\.']
  # The connector has provide.transaction.metadata=true, and this topic has one partition.
  transaction_topic: cdc.transaction
target:
  url: postgres://books:${DB_PASSWORD}@localhost/books
apply: { mode: transactional }
errors:
  on_bad_transaction: reject_all
tables:
  accounts: { store: soft_delete }
  rates: { store: changelog, into: rate_history }
