- name: find_order
  description: Look up an order by its number, such as F1001.
  input_schema: {type: object, properties: {number: {type: string}}, required: [number]}
  python: shop.py:find_order
- name: cancel_order
  description: Cancel an order, and pay the money back.
  input_schema: {type: object, properties: {number: {type: string}}, required: [number]}
  python: shop.py:cancel_order
- name: change_address
  description: Change the street address that an order goes to.
  input_schema: {type: object, properties: {number: {type: string}, address: {type: string}}, required: [number, address]}
  python: shop.py:change_address
- name: start_return
  description: Take a delivered item back, and settle it in one of three ways.
  input_schema:
    type: object
    properties: {number: {type: string}, remedy: {type: string, enum: [refund, credit, replacement]}}
    required: [number, remedy]
  python: shop.py:start_return
