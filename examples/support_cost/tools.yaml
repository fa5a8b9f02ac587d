- name: check_service_status
  description: Whether the shop's website and warehouse are running.
  result: {website: up, warehouse: up}
- name: log_step
  description: Write a line to the debugging log.
  input_schema:
    type: object
    properties:
      text: {type: string}
    required: [text]
  result: Logged.
