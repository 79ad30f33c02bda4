# yaml-language-server: $schema=schema.json
# A reporting copy that makes its own tables from the records' Avro schemas, and leaves personal data out.
name: reporting
source:
  brokers: localhost:9092
  topics: ['^cdc\.public\.']
  schema_registry: { url: 'http://localhost:8081' }
target:
  url: mysql://reporting@localhost/reporting
  # Read again at each connect, so it can be rotated.
  password_file: /run/secrets/mysql
  schema: extend
tables:
  customers:
    columns: { drop: [email, phone] }
  orders:
    where: status != 'draft'
