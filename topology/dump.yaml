# yaml-language-server: $schema=schema.json
# Applies a dump to SQLite with no broker:
#   kcat -C -b BROKER -t TOPIC -e -J | sluicegate run topology/dump.yaml --input -
name: local-copy
target:
  url: sqlite://copy.db
