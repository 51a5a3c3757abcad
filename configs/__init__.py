"""The bundled mappings, and the JSON Schema of their language."""
