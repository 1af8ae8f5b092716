"""What the chart's jobs do: create Secrets and CRDs before an install, and clean the nodes before an uninstall."""
