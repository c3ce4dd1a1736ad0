"""The maths. Knows nothing of Prefect, DVC or MLflow."""
