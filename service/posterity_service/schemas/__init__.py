"""The marshmallow schemas: they check requests, and `openapi.yaml` is generated from them."""
