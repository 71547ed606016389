"""params.yaml as typed settings. A stage parses its own block, and imports only that code."""
