# Stands in for the Go operator's chart: its objects' names, selectors and values, with a manager that only sleeps.
apiVersion: v2
name: hsm-secrets-operator
version: 0.12.1
