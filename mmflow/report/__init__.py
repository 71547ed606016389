"""Results as files, as MLflow runs, as a table and as a page."""
