- name: get_status
  description: Get the status of a service, including its deploys, errors and performance.
  input_schema:
    type: object
    properties:
      service: {type: string}
    required: [service]
- name: get_events
  description: Get recent events for a service, such as errors and warnings.
  input_schema:
    type: object
    properties:
      service: {type: string}
    required: [service]
- name: query
  description: Run a query on our monitoring data.
  input_schema:
    type: object
    properties:
      text: {type: string}
    required: [text]
- name: get_series
  description: Get a series.
  input_schema:
    type: object
    properties:
      service: {type: string}
    required: [service]
- name: directory
  description: List a directory.
  input_schema:
    type: object
    properties:
      name: {type: string}
    required: [name]
- name: search
  description: Search everything. Try this first when unsure.
  input_schema:
    type: object
    properties:
      text: {type: string}
    required: [text]
