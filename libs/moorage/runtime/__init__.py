"""What every service needs around its own work: settings, leadership, retries and shutdown."""
