"""The two registered models, as MLflow "models from code": MLflow stores each file and runs it to load."""
