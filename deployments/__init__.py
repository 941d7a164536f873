"""The deployments, and the Prefect server that offers them. Importing this package does not import Prefect."""
