# yaml-language-server: $schema=schema.json
# For books that must not be half right: three layers of policy, the later winning key by key.
name: finance
source:
  brokers: localhost:9092
  topics: [cdc.public.invoices, cdc.public.payments, cdc.public.rates]
target:
  url: postgres://finance:${DB_PASSWORD}@localhost/finance
policy: shared/policy.yaml
errors:
  stop_after: 500
  file: { directory: rejects }
tables:
  payments:
    # No payment is set aside: the table waits in Kafka until a person has looked.
    errors: { truncation: suspend, data: suspend }
  rates:
    # Readers keep yesterday's rates until a batch with bad ones is released.
    errors: { on_bad_batch: await_release }
    follow_up: { statement: REFRESH MATERIALIZED VIEW latest_rates, every: 1m }
