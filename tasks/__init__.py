"""One module per stage: read the inputs, call the layers below, write the outputs, log to MLflow."""
