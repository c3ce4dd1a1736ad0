"""Prefect flows and deployments: order, locking and work pools. No tensors."""
