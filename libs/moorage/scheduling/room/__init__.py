"""Room for a pod that fits nowhere yet: by evicting less important pods, or by waiting while others end."""
