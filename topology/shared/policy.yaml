# A global policy, in the form of a topology's `errors`.
duplicate_insert: update
check_not_null: always
escalate:
  data: { after: 100, action: suspend }
