# yaml-language-server: $schema=schema.json
# What the members in docker-compose.yml run. In a container, the console is reached from outside and needs a token.
name: shop
source:
  brokers: kafka:19092
  topics: ['^cdc\.public\.']
  schema_registry: { url: 'http://registry:8081' }
target:
  # The containers' own network has no TLS.
  url: postgres://shop:${DB_PASSWORD}@target/shop?sslmode=disable
listen: 0.0.0.0:9464
console: { token: '${CONSOLE_TOKEN}' }
state_dir: /tmp/sluicegate
errors:
  escalate: { data: { after: 100, action: suspend } }
